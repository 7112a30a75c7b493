name: model
on: [push, pull_request]

jobs:
  check:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      # Set these two repository variables to where you keep tf2lite, and to the commit that made the golden dump.
      - id: cache
        uses: actions/cache@v4
        with:
          path: ~/.cargo/bin/tf2lite
          key: tf2lite-${{ vars.TF2LITE_REV }}
      - if: steps.cache.outputs.cache-hit != 'true'
        run: cargo install --locked --no-default-features --git "${{ vars.TF2LITE_GIT }}" --rev "${{ vars.TF2LITE_REV }}"
      - run: make check all
      - uses: actions/upload-artifact@v4
        with:
          name: classifier
          path: build/classifier.tflite
