"""Which runner each architecture gets, checking its tokens against transformers."""

from tests.support.architectures import ARCHITECTURES, serve_and_compare

if __name__ == "__main__":
    for name in ARCHITECTURES:
        print(f"{name:40}{serve_and_compare(name).runner.name}", flush=True)
