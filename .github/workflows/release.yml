# A tag such as v0.2.0 builds every binary and wheel, and drafts a release. Run by hand, it only builds.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  build:
    name: ${{ matrix.name }}
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.container }}
    strategy:
      fail-fast: false
      matrix:
        include:
          # The containers keep the C library at 2.35, whatever the runner has.
          - { name: linux-x86_64-cpu, runner: ubuntu-24.04, container: "ubuntu:22.04" }
          - { name: linux-aarch64-cpu, runner: ubuntu-24.04-arm, container: "ubuntu:22.04" }
          - { name: macos-aarch64-metal, runner: macos-15, features: metal }
          # A build for 80 runs on every later GPU.
          - { name: linux-x86_64-cuda13, runner: ubuntu-24.04, features: cuda, container: "nvidia/cuda:13.0.0-devel-ubuntu22.04" }
    defaults:
      run:
        shell: bash
    env:
      CUDA_COMPUTE_CAP: 80
      # The first with bf16 shaders. On it, the binary says that Metal needs 15, and takes the CPU.
      MACOSX_DEPLOYMENT_TARGET: "14.0"
      FEATURES: ${{ matrix.features }}
      PACKAGE: dikast-${{ matrix.name }}
    steps:
      - name: Prepare the container
        if: matrix.container
        run: |
          apt-get update -qq
          apt-get install -qq --no-install-recommends build-essential ca-certificates curl git python3-venv
          curl --proto =https --silent --fail https://sh.rustup.rs | sh -s -- -y --default-toolchain none
          echo "$HOME/.cargo/bin" >>"$GITHUB_PATH"
      - name: Stand in for the driver, which the binary links
        if: matrix.features == 'cuda'
        run: |
          ln -s /usr/local/cuda/lib64/stubs/libcuda.so /usr/local/lib/libcuda.so.1
          echo "LD_LIBRARY_PATH=/usr/local/lib:/usr/local/cuda/lib64" >>"$GITHUB_ENV"
      - uses: actions/checkout@v4
      - name: Build
        run: |
          rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
          cargo build --locked --release --features "$FEATURES"
      - name: Check the binary
        run: |
          if [[ $GITHUB_REF_TYPE == tag ]]; then
            [[ $(target/release/dikast --version) == "dikast ${GITHUB_REF_NAME#v}" ]]
          fi
          target/release/dikast doctor --device cpu
          target/release/dikast arena examples/answers.jsonl --device cpu --features text \
            --judge tests/fixtures/models/llama-reward --out "$RUNNER_TEMP/run"
      - name: Try Metal, which not every runner has
        if: matrix.features == 'metal'
        continue-on-error: true
        timeout-minutes: 5
        run: target/release/dikast doctor --device metal
      - name: Pack
        run: |
          mkdir -p "$PACKAGE/completions"
          cp -R target/release/dikast LICENSE README.md docs examples "$PACKAGE"
          for shell in bash zsh fish; do
            target/release/dikast completions "$shell" >"$PACKAGE/completions/dikast.$shell"
          done
          tar czf "$PACKAGE.tar.gz" "$PACKAGE"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ env.PACKAGE }}
          path: ${{ env.PACKAGE }}.tar.gz
          if-no-files-found: error
      - name: Build the wheel
        run: |
          python3 -m venv "$RUNNER_TEMP/python"
          source "$RUNNER_TEMP/python/bin/activate"
          pip install 'maturin>=1.9.4,<2' wheel
          if [[ $FEATURES == cuda ]]; then
            PYO3_BUILD_EXTENSION_MODULE=1 cargo build --locked --release --package dikast-python --features cuda
            cp target/release/lib_native.so "$RUNNER_TEMP/cuda.so"
            maturin build --release --out "$RUNNER_TEMP/cpu"
            scripts/cuda-wheel "$RUNNER_TEMP"/cpu/*.whl "$RUNNER_TEMP/cuda.so" dist
          else
            maturin build --release --out dist ${FEATURES:+--features "$FEATURES"}
          fi
      - name: Check the wheel, with no driver
        run: |
          source "$RUNNER_TEMP/python/bin/activate"
          pip install --no-index dist/*.whl
          env -u LD_LIBRARY_PATH dikast doctor --device cpu
          env -u LD_LIBRARY_PATH python -c "import dikast; print(dikast.arena('examples/answers.jsonl',
              device='cpu', features='text', judge='tests/fixtures/models/llama-reward'))"
      - name: Check that the CUDA module loads on the stand-in
        if: matrix.features == 'cuda'
        run: |
          "$RUNNER_TEMP/python/bin/python" -c 'from dikast._extension import CUDA_FAULT; assert not CUDA_FAULT, CUDA_FAULT'
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ env.PACKAGE }}-wheel
          path: dist/*.whl
          if-no-files-found: error

  draft:
    # With whichever archives and wheels were built.
    if: ${{ !cancelled() && github.ref_type == 'tag' }}
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - env:
          GH_TOKEN: ${{ github.token }}
          NOTES: ${{ needs.build.result != 'success' && 'Some builds failed, and their files are missing.' || '' }}
        run: |
          shopt -s nullglob
          sha256sum -- *.tar.gz *.whl >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft --generate-notes \
            --notes "$NOTES" -- *.tar.gz *.whl SHA256SUMS
