// A stand-in for the CUDA driver, cuBLAS and cuRAND, to put in LD_PRELOAD. With it, the real
// `--features cuda` binary runs whole models on the CPU: our Rust launch code, our kernels on the
// shim, and products in a plain loop. Candle's own kernels are not here, so a fall-back to the
// plain path is an error.
//
// It is stricter than a GPU. New memory holds NaNs and ends at a page that cannot be touched,
// and every copy and product must lie within one allocation of the current GPU.
//
//   EMULATED_CARDS   each GPU's compute capability; the default is "90,90"
//   EMULATED_FREE    bytes that a GPU reports as free; the default is 80 GiB, less what is in use
//   EMULATED_MEMORY  bytes that a GPU can really hold once it has reported, as if another process
//                    had taken the rest
//   EMULATED_TRACE   a file that gets a line for each launch, product, copy and wait
//   EMULATED_CRASH   a kernel that meets an illegal address. As on a GPU, its launch succeeds, and every
//                    call from the next wait on fails
#include <cublas_v2.h>
#include <cuda.h>
#include <curand.h>
#include <sys/mman.h>

#include <cstring>
#include <mutex>
#include <sstream>
#include <vector>

#include "../kernels.cu"

namespace {

constexpr size_t PAGE = 4096, REPORTED_MEMORY = size_t(80) << 30;

struct Gpu {
    int capability;
    size_t used = 0;
    size_t limit = REPORTED_MEMORY;
    bool crashed = false;
    CUresult fault = CUDA_SUCCESS;
};

struct Allocation {
    size_t bytes;
    Gpu* gpu;
};

std::vector<Gpu>& gpus() {
    static auto* gpus = [] {
        auto* gpus = new std::vector<Gpu>;
        std::istringstream list(getenv("EMULATED_CARDS") ? getenv("EMULATED_CARDS") : "90,90");
        for (std::string item; std::getline(list, item, ',');) gpus->push_back({std::stoi(item)});
        return gpus;
    }();
    return *gpus;
}

std::mutex mutex;
std::map<CUdeviceptr, Allocation> allocations;
// A context, a stream and a cuBLAS handle are each just their GPU.
thread_local Gpu* current;

size_t setting(const char* name, size_t usual) { return getenv(name) ? std::stoull(getenv(name)) : usual; }

void trace(const char* event, size_t amount = 0) {
    static FILE* file = getenv("EMULATED_TRACE") ? std::fopen(getenv("EMULATED_TRACE"), "w") : nullptr;
    if (file) std::fprintf(file, "%s %zu\n", event, amount), std::fflush(file);
}

CUresult synchronize() {
    trace("wait");
    if (current && current->crashed) current->fault = CUDA_ERROR_ILLEGAL_ADDRESS;
    return current ? current->fault : CUDA_SUCCESS;
}

size_t round_up(size_t bytes, size_t step) { return (bytes + step - 1) / step * step; }

std::unique_lock<std::mutex> enter(const void* stream_or_handle) {
    if (!current || stream_or_handle != current) shim::fail("the GPU's context is not bound to this thread");
    return std::unique_lock(mutex);
}

void* on_gpu(CUdeviceptr address, size_t bytes) {
    auto after = allocations.upper_bound(address);
    if (after == allocations.begin()) shim::fail("an address is not on a GPU");
    const auto& [start, allocation] = *--after;
    if (address + bytes > start + allocation.bytes) shim::fail("an access runs past its allocation");
    if (allocation.gpu != current) shim::fail("an address is on another GPU");
    return reinterpret_cast<void*>(address);
}

// A column-major matrix.
struct Matrix {
    char* start;
    cudaDataType type;
    size_t stride;

    Matrix(const void* base, long long offset, cudaDataType type, size_t rows, size_t columns, size_t stride)
        : type(type), stride(stride) {
        const size_t size = type == CUDA_R_32F ? 4 : 2;
        if (stride < rows) shim::fail("cuBLAS would refuse this leading dimension");
        start = static_cast<char*>(on_gpu(CUdeviceptr(base) + offset * size, ((columns - 1) * stride + rows) * size));
    }

    template <class T> T& at(size_t row, size_t column) const {
        return reinterpret_cast<T*>(start)[column * stride + row];
    }

    float get(size_t row, size_t column) const {
        if (type == CUDA_R_32F) return at<float>(row, column);
        return type == CUDA_R_16BF ? float(at<bf16>(row, column)) : float(at<f16>(row, column));
    }

    void set(size_t row, size_t column, float value) const {
        if (type == CUDA_R_32F) at<float>(row, column) = value;
        if (type == CUDA_R_16BF) at<bf16>(row, column) = bf16(value);
        if (type == CUDA_R_16F) at<f16>(row, column) = f16(value);
    }
};

// The one kernel of Candle's that the start-up check loads, to see that the driver takes them.
const shim::Entry COPY_2D = {};

void copy_2d(void** arguments) {
    const auto address = [&](int i) { return *static_cast<CUdeviceptr*>(arguments[i]); };
    const auto number = [&](int i) -> size_t { return *static_cast<uint32_t*>(arguments[i]); };
    for (size_t row = 0, bytes = 2 * number(3); row < number(2); ++row) {
        std::memcpy(on_gpu(address(1) + 2 * row * number(5), bytes), on_gpu(address(0) + 2 * row * number(4), bytes),
                    bytes);
    }
}

template <class To, class From> CUresult give(To* place, From value) {
    *place = (To)value;
    return CUDA_SUCCESS;
}

}  // namespace

CUresult cuInit(unsigned) { return gpus().empty() ? CUDA_ERROR_NO_DEVICE : CUDA_SUCCESS; }
CUresult cuGetErrorString(CUresult, const char** text) { return give(text, "emulated"); }
CUresult cuDeviceGetCount(int* count) { return give(count, gpus().size()); }
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) { return give(context, &gpus().at(device)); }
CUresult cuDevicePrimaryCtxRelease(CUdevice) { return CUDA_SUCCESS; }
CUresult cuCtxGetCurrent(CUcontext* context) { return give(context, current); }
CUresult cuCtxSetCurrent(CUcontext context) { return give(&current, context); }
CUresult cuCtxSynchronize() { return synchronize(); }
CUresult cuStreamCreate(CUstream* stream, unsigned) { return give(stream, current); }
CUresult cuStreamSynchronize(CUstream) { return synchronize(); }
CUresult cuStreamDestroy(CUstream) { return CUDA_SUCCESS; }
CUresult cuModuleLoadData(CUmodule* module, const void*) { return give(module, current); }
CUresult cuModuleUnload(CUmodule) { return CUDA_SUCCESS; }
CUresult cuDeviceGetMemPool(CUmemoryPool* pool, CUdevice device) { return give(pool, &gpus().at(device)); }
CUresult cuMemPoolSetAttribute(CUmemoryPool, CUmemPool_attribute, void*) { return CUDA_SUCCESS; }

CUresult cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute, void* bytes) {
    return give(static_cast<uint64_t*>(bytes), reinterpret_cast<Gpu*>(pool)->used);
}

CUresult cuDeviceGet(CUdevice* device, int index) {
    return size_t(index) < gpus().size() ? give(device, index) : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetName(char* name, int length, CUdevice) {
    std::strncpy(name, "Emulated GPU", length);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
    const int capability = gpus().at(device).capability;
    if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) return give(value, capability / 10);
    if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR) return give(value, capability % 10);
    return attribute == CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED ? give(value, 1) : CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuMemGetInfo(size_t* free, size_t* total) {
    const auto lock = enter(current);
    *total = REPORTED_MEMORY;
    current->limit = setting("EMULATED_MEMORY", REPORTED_MEMORY);
    return give(free, setting("EMULATED_FREE", REPORTED_MEMORY - current->used));
}

CUresult cuMemAllocAsync(CUdeviceptr* address, size_t bytes, CUstream stream) {
    const auto lock = enter(stream);
    if (current->fault) return current->fault;
    if (current->used + bytes > current->limit) return CUDA_ERROR_OUT_OF_MEMORY;
    if (bytes == 0) return give(address, 0);
    const size_t span = round_up(bytes, PAGE);
    char* pages = static_cast<char*>(mmap(nullptr, span + PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    if (pages == MAP_FAILED || mprotect(pages, span, PROT_READ | PROT_WRITE)) return CUDA_ERROR_OUT_OF_MEMORY;
    std::memset(pages, 0xff, span);
    *address = CUdeviceptr(pages + span - round_up(bytes, 16));
    allocations[*address] = {bytes, current};
    current->used += bytes;
    return CUDA_SUCCESS;
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
    const auto lock = enter(stream);
    if (address == 0) return CUDA_SUCCESS;
    const auto [bytes, gpu] = allocations.at(address);
    munmap(reinterpret_cast<void*>(address / PAGE * PAGE), round_up(bytes, PAGE) + PAGE);
    gpu->used -= bytes;
    allocations.erase(address);
    return CUDA_SUCCESS;
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
    const auto lock = enter(stream);
    std::memset(on_gpu(to, bytes), value, bytes);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
    const auto lock = enter(stream);
    trace("upload", bytes);
    std::memcpy(on_gpu(to, bytes), from, bytes);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
    const auto lock = enter(stream);
    trace("download", bytes);
    std::memcpy(to, on_gpu(from, bytes), bytes);
    return synchronize();
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    const auto lock = enter(stream);
    trace("copy", bytes);
    std::memcpy(on_gpu(to, bytes), on_gpu(from, bytes), bytes);
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule, const char* name) {
    if (!std::strcmp(name, "copy2d_bf16") || !std::strcmp(name, "copy2d_f16")) return give(function, &COPY_2D);
    const auto entry = shim::entries.find(name);
    return entry == shim::entries.end() ? CUDA_ERROR_NOT_FOUND : give(function, &entry->second);
}

CUresult cuLaunchKernel(CUfunction function, unsigned x, unsigned y, unsigned z, unsigned threads, unsigned threads_y,
                        unsigned threads_z, unsigned shared_bytes, CUstream stream, void** arguments, void**) {
    const auto lock = enter(stream);
    const auto* entry = reinterpret_cast<const shim::Entry*>(function);
    if (entry == &COPY_2D) {
        copy_2d(arguments);
        return CUDA_SUCCESS;
    }
    if (z != 1 || threads_y != 1 || threads_z != 1 || shared_bytes || threads > entry->max_threads) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    trace(entry->name, x);
    current->crashed |= getenv("EMULATED_CRASH") && !std::strcmp(getenv("EMULATED_CRASH"), entry->name);
    shim::launch(entry->run, arguments[0], {x, y}, threads);
    return CUDA_SUCCESS;
}

cublasStatus_t cublasCreate(cublasHandle_t* handle) { return cublasStatus_t(give(handle, current)); }
cublasStatus_t cublasSetStream(cublasHandle_t, cudaStream_t) { return CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasSetMathMode(cublasHandle_t, cublasMath_t) { return CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasDestroy(cublasHandle_t) { return CUBLAS_STATUS_SUCCESS; }

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t a_form, cublasOperation_t b_form,
                                          int m, int n, int k, const void* alpha, const void* a_base,
                                          cudaDataType a_type, int a_stride, long long a_step, const void* b_base,
                                          cudaDataType b_type, int b_stride, long long b_step, const void* beta,
                                          void* c_base, cudaDataType c_type, int c_stride, long long c_step, int count,
                                          cublasComputeType_t sums, cublasGemmAlgo_t) {
    const auto lock = enter(handle);
    if (a_form != CUBLAS_OP_T || b_form != CUBLAS_OP_N || sums != CUBLAS_COMPUTE_32F || a_type != b_type ||
        (c_type != a_type && c_type != CUDA_R_32F)) {
        return CUBLAS_STATUS_NOT_SUPPORTED;
    }
    trace("product", n);
    const float scale = *static_cast<const float*>(alpha), kept = *static_cast<const float*>(beta);
    for (int batch = 0; batch < count; ++batch) {
        const Matrix a(a_base, batch * a_step, a_type, k, m, a_stride);
        const Matrix b(b_base, batch * b_step, b_type, k, n, b_stride);
        const Matrix c(c_base, batch * c_step, c_type, m, n, c_stride);
        std::vector<float> left(size_t(k) * m);
        for (size_t i = 0; i < left.size(); ++i) left[i] = a.get(i / m, i % m);
        for (int column = 0; column < n; ++column) {
            std::vector<float> sum(m);
            for (int i = 0; i < k; ++i) {
                const float right = b.get(i, column);
                for (int row = 0; row < m; ++row) sum[row] += left[size_t(i) * m + row] * right;
            }
            for (int row = 0; row < m; ++row) {
                c.set(row, column, scale * sum[row] + (kept ? kept * c.get(row, column) : 0));
            }
        }
    }
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t a_form, cublasOperation_t b_form, int m, int n,
                            int k, const void* alpha, const void* a, cudaDataType a_type, int a_stride, const void* b,
                            cudaDataType b_type, int b_stride, const void* beta, void* c, cudaDataType c_type,
                            int c_stride, cublasComputeType_t sums, cublasGemmAlgo_t algorithm) {
    return cublasGemmStridedBatchedEx(handle, a_form, b_form, m, n, k, alpha, a, a_type, a_stride, 0, b, b_type,
                                      b_stride, 0, beta, c, c_type, c_stride, 0, 1, sums, algorithm);
}

// Candle makes a generator for each device, which we never draw from.
curandStatus_t curandCreateGenerator(curandGenerator_t* generator, curandRngType_t) {
    return curandStatus_t(give(generator, current));
}
curandStatus_t curandSetStream(curandGenerator_t, cudaStream_t) { return CURAND_STATUS_SUCCESS; }
curandStatus_t curandDestroyGenerator(curandGenerator_t) { return CURAND_STATUS_SUCCESS; }
curandStatus_t curandSetPseudoRandomGeneratorSeed(curandGenerator_t, unsigned long long) {
    return CURAND_STATUS_SUCCESS;
}
