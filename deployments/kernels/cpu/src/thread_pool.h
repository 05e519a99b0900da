// A parallel-for that shares its cores gracefully with Ray's processes.
//
// Each thread owns a contiguous run of tasks, which keeps its prefetching useful, and steals from
// the far end of the others' runs when done. A loop ends when its tasks are done, not when every
// thread has arrived, so a thread that the kernel has descheduled holds up at most the task it was
// in.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "simd.h"

namespace rayloom {

// Waits for a condition on atomics by spinning, then yielding, then sleeping.
class Signal {
 public:
  // It sleeps before its patience is spent if `is_soon` turns false.
  template <class Condition>
  void await(std::chrono::microseconds patience, const std::atomic<bool>& is_soon,
             const Condition& holds) {
    constexpr int kSpinsBeforeYield = 256;
    for (int spins = 0; spins < kSpinsBeforeYield; spins++, spin_hint()) {
      if (holds()) return;
    }
    for (auto until = std::chrono::steady_clock::now() + patience;
         is_soon && std::chrono::steady_clock::now() < until;) {
      if (holds()) return;
      std::this_thread::yield();
    }
    std::unique_lock<std::mutex> lock(mutex_);
    sleepers_++;
    wake_.wait(lock, holds);
    sleepers_--;
  }

  // Call it after making the condition hold.
  void notify() {
    if (sleepers_ == 0) return;
    mutex_.lock();  // a sleeper holds this from its last look until it waits
    mutex_.unlock();
    wake_.notify_all();
  }

 private:
  alignas(64) std::atomic<int> sleepers_{0};
  std::mutex mutex_;
  std::condition_variable wake_;
};

class ThreadPool {
 public:
  explicit ThreadPool(int threads) : runs_(threads), active_(threads) {
    for (int thread = 1; thread < threads; thread++)
      workers_.emplace_back([this, thread] { serve(thread); });
  }

  ~ThreadPool() {
    stopping_ = true;
    use(int(runs_.size()));
    announce();
    for (auto& worker : workers_) worker.join();
  }

  int size() const { return int(runs_.size()); }
  int active() const { return active_.load(std::memory_order_relaxed); }

  // Parks all but this many threads. Call it between loops.
  void use(int threads) {
    std::lock_guard<std::mutex> lock(mutex_);
    active_ = std::clamp(threads, 1, size());
    unpark_.notify_all();
  }

  // Lets the threads sleep until the next loop. Text is sent between steps, and the system would
  // not start that work on a core where a thread spins.
  void rest() { busy_ = false; }

  template <class Body>
  void each_row(int rows, const Body& body) {
    constexpr int kRowsPerTask = 4;
    run(divide_up(rows, kRowsPerTask), [&](int task, int) {
      for (int row = task * kRowsPerTask; row < std::min(rows, (task + 1) * kRowsPerTask); row++) {
        body(row);
      }
    });
  }

  // Calls body(task, thread) for each task below `count`. The body must not throw.
  template <class Body>
  void run(int count, const Body& body) {
    const int threads = active();
    if (count <= 1 || threads == 1) {
      for (int task = 0; task < count; task++) body(task, 0);
      return;
    }
    body_ = &body;
    call_ = [](const void* erased, int task, int thread) {
      (*static_cast<const Body*>(erased))(task, thread);
    };
    unfinished_.store(count, std::memory_order_relaxed);
    for (int thread = 0; thread < threads; thread++) {
      uint64_t begin = uint64_t(count) * thread / threads,
               end = uint64_t(count) * (thread + 1) / threads;
      runs_[thread].bounds.store(end << 32 | begin, std::memory_order_release);
    }
    announce();
    work(0);
    finished_.await(kPatienceInLoop, busy_, [&] { return unfinished_ == 0; });
  }

 private:
  // A longer wait mostly means that the other thread has lost its core. Sleeping lets it move to
  // this one.
  static constexpr std::chrono::microseconds kPatienceInLoop{120}, kPatienceBetweenLoops{250};

  struct alignas(64) Run {
    std::atomic<uint64_t> bounds{0};  // end << 32 | begin

    int take(bool from_front) {
      uint64_t seen = bounds.load(std::memory_order_relaxed);
      for (;;) {
        uint32_t begin = uint32_t(seen), end = uint32_t(seen >> 32);
        if (begin == end) return -1;
        uint64_t rest = from_front ? seen + 1 : seen - (uint64_t(1) << 32);
        if (bounds.compare_exchange_weak(seen, rest, std::memory_order_acquire)) {
          return from_front ? begin : end - 1;
        }
      }
    }
  };

  void announce() {
    busy_.store(true, std::memory_order_relaxed);
    epoch_++;
    announced_.notify();
  }

  // Holding an unreported task keeps the loop open, so body_ and call_ are safe to read after
  // take().
  void work(int thread) {
    int finished = 0;
    for (int offset = 0; offset < size(); offset++) {
      Run& run = runs_[(thread + offset) % size()];
      for (int task; (task = run.take(offset == 0)) >= 0; finished++) call_(body_, task, thread);
    }
    if (finished && (unfinished_ -= finished) == 0) finished_.notify();
  }

  void serve(int thread) {
    for (uint64_t seen = 0;;) {
      if (thread >= active()) {
        std::unique_lock<std::mutex> lock(mutex_);
        unpark_.wait(lock, [&] { return thread < active(); });
      }
      announced_.await(kPatienceBetweenLoops, busy_, [&] { return epoch_ != seen; });
      seen = epoch_;
      if (stopping_) return;
      work(thread);
    }
  }

  std::vector<Run> runs_;
  std::atomic<int> active_;
  std::vector<std::thread> workers_;
  const void* body_ = nullptr;
  void (*call_)(const void*, int, int) = nullptr;
  alignas(64) std::atomic<int> unfinished_{0};
  alignas(64) std::atomic<uint64_t> epoch_{0};
  std::atomic<bool> busy_{false}, stopping_{false};
  std::mutex mutex_;
  std::condition_variable unpark_;
  Signal announced_, finished_;
};

}  // namespace rayloom
