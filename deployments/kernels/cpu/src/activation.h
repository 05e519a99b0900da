// Activation functions on vectors.
#pragma once

#include "operations.h"

namespace rayloom {

// x * sigmoid(of)
ALWAYS_INLINE Floats times_sigmoid(Floats x, Floats of) { return x / (1.f + exponential(-of)); }

ALWAYS_INLINE Floats activate(const Activation& activation, Floats gate) {
  switch (activation.kind) {
    case kSilu:
      return times_sigmoid(gate, gate);
    case kGeluTanh:  // (1 + tanh(u)) / 2 equals sigmoid(2u).
      return times_sigmoid(gate, gate * fma(gate * gate, splat(0.0713548163f), splat(1.59576912f)));
    case kRelu2:
      return gate < splat(0) ? splat(0) : gate * gate;
    case kSigmoid:
      return times_sigmoid(splat(1), gate);
    case kClampedSilu:
      gate = gate > splat(activation.limit) ? splat(activation.limit) : gate;
      return times_sigmoid(gate, gate * activation.alpha);
    default:
      return gate;
  }
}

ALWAYS_INLINE Floats activate(const Activation& activation, Floats gate, Floats up) {
  if (activation.kind == kClampedSilu) {
    const Floats limit = splat(activation.limit);
    up = up > limit ? limit : up;
    up = (up < -limit ? -limit : up) + 1.f;
  }
  return activate(activation, gate) * up;
}

// cap * tanh(x / cap)
ALWAYS_INLINE Floats softcap(Floats x, float cap) {
  return times_sigmoid(splat(2 * cap), x * (2 / cap)) - cap;
}

}  // namespace rayloom
