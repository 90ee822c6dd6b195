# shellcheck shell=bash
# Sourced by the GPU scripts. Toolchains and their build products stay outside the checkout.

cache="${XDG_CACHE_HOME:-$HOME/.cache}/dikast-ci"
gpu_scripts="$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)"

# conda_environment FOLDER PACKAGE...: installs from conda-forge, unless that was done before.
conda_environment() {
    local folder=$1
    shift
    [[ -f $folder/.installed && $(<"$folder/.installed") == "$*" ]] && return
    if ! command -v micromamba >/dev/null; then
        echo "micromamba is needed to install $*: see https://mamba.readthedocs.io" >&2
        return 1
    fi
    rm -rf "$folder"
    micromamba create --yes --quiet --prefix "$folder" --override-channels --channel conda-forge "$@"
    echo "$*" >"$folder/.installed"
}

# Sets up this shell to build `--features cuda`, for every GPU from compute capability 80 on, unless
# CUDA_COMPUTE_CAP names one.
use_cuda() {
    conda_environment "$cache/cuda" cuda-version=13.0 cuda-nvcc-tools cuda-nvcc-impl cuda-cudart-dev \
        cuda-driver-dev cuda-nvrtc-dev libcublas-dev libcurand-dev cuda-cuobjdump
    export CUDA_HOME="$cache/cuda" PATH="$cache/cuda/bin:$PATH" CUDA_COMPUTE_CAP="${CUDA_COMPUTE_CAP:-80}"
    export CARGO_TARGET_DIR="$cache/target-cuda" CUDAFORGE_THREADS="${CUDAFORGE_THREADS:-$(nproc)}"
    # Candle rebuilds its kernels when NVCC changes, so it must not name a path in the checkout.
    mkdir -p "$cache/bin"
    cmp -s "$gpu_scripts/sparing-nvcc" "$cache/bin/nvcc" || cp "$gpu_scripts/sparing-nvcc" "$cache/bin/nvcc"
    export NVCC="$cache/bin/nvcc"
}

# Sets up this shell to type-check for a Mac. Nothing is linked, so C code need not be compiled.
use_metal() {
    conda_environment "$cache/metal" rust=1.96.0 rust-std-aarch64-apple-darwin=1.96.0
    export PATH="$cache/metal/bin:$PATH" CARGO_TARGET_DIR="$cache/target-metal"
    export CC_aarch64_apple_darwin=true CXX_aarch64_apple_darwin=true AR_aarch64_apple_darwin=true
}

# Makes sure that python3 has PyTorch and transformers.
use_pytorch() {
    local has_both='import importlib.util as u; exit(not (u.find_spec("torch") and u.find_spec("transformers")))'
    python3 -c "$has_both" && return
    [[ -x $cache/python/bin/pip ]] || python3 -m venv "$cache/python"
    export PATH="$cache/python/bin:$PATH"
    pip install --quiet --no-compile --requirement "$gpu_scripts/../requirements.txt"
}
