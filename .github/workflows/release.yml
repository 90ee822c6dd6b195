# A tag such as v0.2.0 builds every binary and drafts a release. Run by hand, it only builds.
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
          - { name: linux-x86_64-cpu, runner: ubuntu-22.04 }
          - { name: linux-aarch64-cpu, runner: ubuntu-22.04-arm }
          - { name: macos-aarch64-metal, runner: macos-14, features: metal }
          # A build for 80 also runs on 86 and 89. One for 90 runs on that generation only.
          - { name: linux-x86_64-cuda13-sm80, runner: ubuntu-22.04, features: cuda, capability: 80, container: "nvidia/cuda:13.0.0-devel-ubuntu22.04" }
          - { name: linux-x86_64-cuda13-sm90, runner: ubuntu-22.04, features: cuda, capability: 90, container: "nvidia/cuda:13.0.0-devel-ubuntu22.04" }
    defaults:
      run:
        shell: bash
    env:
      CUDA_COMPUTE_CAP: ${{ matrix.capability }}
      FEATURES: ${{ matrix.features }}
      PACKAGE: dikast-${{ matrix.name }}
    steps:
      - name: Prepare the container
        if: matrix.container
        run: |
          apt-get update -qq
          apt-get install -qq --no-install-recommends ca-certificates curl git
          curl --proto =https --silent --fail https://sh.rustup.rs | sh -s -- -y --default-toolchain none
          echo "$HOME/.cargo/bin" >>"$GITHUB_PATH"
          # There is no driver here, and the binary links one.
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

  draft:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-22.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - env:
          GH_TOKEN: ${{ github.token }}
        run: |
          sha256sum -- *.tar.gz >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft --generate-notes -- *.tar.gz SHA256SUMS
