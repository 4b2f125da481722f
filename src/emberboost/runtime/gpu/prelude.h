// The spellings that differ between CUDA, HIP and OpenCL C. Kernels and device functions use only these.
#ifdef __OPENCL_VERSION__

#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#pragma OPENCL FP_CONTRACT OFF
typedef long i64;
typedef ulong u64;
#define KERNEL __kernel
#define GROUP_OF(threads, resident_groups)
// PoCL gives a function that is not inlined its own copy of a local array that is passed to it.
#define FUNCTION static inline __attribute__((always_inline))
#define GLOBAL __global
#define LOCAL __local
#define LOCAL_POINTER __local
#define LARGE_LOCAL(type, name, size) __local type name[size]
#define RESTRICT restrict
#define LOCAL_ID ((int)get_local_id(0))
#define LOCAL_SIZE ((int)get_local_size(0))
#define GROUP_ID ((int)get_group_id(0))
#define N_GROUPS ((int)get_num_groups(0))
#define GROUP_ID_Y ((int)get_group_id(1))
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define MAKE_STRUCT(type, ...) ((type){__VA_ARGS__})
#define ATOMIC_ADD_32(address, value) atom_add(address, value)
#define ATOMIC_ADD_I64(address, value) atom_add(address, (i64)(value))
#define bits_of(x) as_ulong((double)(x))
#define bits_of_f32(x) as_uint((float)(x))
#define float_from_bits(bits) as_double((u64)(bits))
#define f32_from_bits(bits) as_float((u32)(bits))
#define round_to_int(x) convert_int_rte(x)
#undef atomic_add
#undef atomic_max
// From the base atomics alone: not every device has the extended ones.
FUNCTION void ATOMIC_MAX_I64(GLOBAL i64 *address, i64 value) {
    i64 held = atom_add(address, (i64)0), expected = value;
    while (held < value && held != expected) {
        expected = held;
        held = atom_cmpxchg(address, expected, value);
    }
}

#else

#if defined(__HIPCC__) || defined(__HIPCC_RTC__)
#pragma clang fp contract(off)
#define GROUP_OF(threads, resident_groups) __launch_bounds__(threads)  // HIP's second bound counts something else.
#else
#define GROUP_OF(threads, resident_groups) __launch_bounds__(threads, resident_groups)
#endif
typedef long long i64;
typedef unsigned long long u64;
#define KERNEL extern "C" __global__
#define FUNCTION static __device__ __forceinline__
#define GLOBAL
#define LOCAL __shared__
#define LOCAL_POINTER
#define LARGE_LOCAL(type, name, size) extern __shared__ type name[]  // The launch gives its size.
#define RESTRICT __restrict__
#define LOCAL_ID ((int)threadIdx.x)
#define LOCAL_SIZE ((int)blockDim.x)
#define GROUP_ID ((int)blockIdx.x)
#define N_GROUPS ((int)gridDim.x)
#define GROUP_ID_Y ((int)blockIdx.y)
#define BARRIER() __syncthreads()
#define MAKE_STRUCT(type, ...) (type{__VA_ARGS__})
#define ATOMIC_ADD_32(address, value) atomicAdd(address, value)
#define ATOMIC_ADD_I64(address, value) ((i64)atomicAdd((u64 *)(address), (u64)(value)))
#define ATOMIC_MAX_I64(address, value) ((void)atomicMax(address, (i64)(value)))
#define bits_of(x) ((u64)__double_as_longlong(x))
#define bits_of_f32(x) __float_as_uint(x)
#define float_from_bits(bits) __longlong_as_double((i64)(bits))
#define f32_from_bits(bits) __uint_as_float(bits)
#define round_to_int(x) __float2int_rn(x)

#endif

typedef double f64;
typedef float f32;
typedef int i32;
typedef short i16;
typedef signed char i8;
typedef unsigned int u32;
typedef unsigned short u16;
typedef unsigned char u8;
#define GLOBAL_ID ((i64)GROUP_ID * LOCAL_SIZE + LOCAL_ID)
#define GLOBAL_SIZE ((i64)N_GROUPS * LOCAL_SIZE)
#if defined(__CUDA_ARCH__) && !defined(__HIPCC_RTC__) && !defined(__HIPCC__)
#define PREFETCH(address) asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(address)))
#else
#define PREFETCH(address)
#endif
#define UNROLL _Pragma("unroll")
#define atomic_add(array, index, value) ATOMIC_ADD_I64((array) + (index), value)
#define atomic_max(array, index, value) ATOMIC_MAX_I64((array) + (index), value)

#if defined(__CUDA_ARCH__) && !defined(__HIPCC_RTC__) && !defined(__HIPCC__)
// CuPy compiles with float32 denormals flushed to zero; spelt out, these conversions keep them as a CPU does.
FUNCTION f64 WIDEN(f64 x) { return x; }
FUNCTION f64 WIDEN(f32 x) { f64 wide; asm("cvt.f64.f32 %0, %1;" : "=d"(wide) : "f"(x)); return wide; }
FUNCTION f32 narrow(f64 x) { f32 single; asm("cvt.rn.f32.f64 %0, %1;" : "=f"(single) : "d"(x)); return single; }
#else
// CuPy on ROCm and many OpenCL drivers flush them too. A denormal is a whole number of steps of 2^-149.
FUNCTION f64 widen_f32(f32 x) {
    const u32 bits = bits_of_f32(x);
    if (bits & 0x7f800000u) return (f64)x;
    return (f64)(bits & 0x007fffffu) * (bits >> 31 ? -0x1p-149 : 0x1p-149);
}
FUNCTION f32 narrow(f64 x) {
    if (!(fabs(x) < 0x1p-126)) return (f32)x;
    return f32_from_bits((u32)rint(fabs(x) * 0x1p149) | (u32)(bits_of(x) >> 63) << 31);
}
#define WIDEN(x) (sizeof(x) == 4 ? widen_f32(x) : (f64)(x))
#endif

FUNCTION i64 min_i64(i64 a, i64 b) { return a < b ? a : b; }
FUNCTION i64 max_i64(i64 a, i64 b) { return a > b ? a : b; }
FUNCTION u64 min_u64(u64 a, u64 b) { return a < b ? a : b; }
FUNCTION u64 max_u64(u64 a, u64 b) { return a > b ? a : b; }
// Python's // and %, which round down where C rounds toward zero.
FUNCTION i64 floor_divide(i64 a, i64 b) { const i64 q = a / b; return q - (q * b != a && (a < 0) != (b < 0)); }
FUNCTION i64 floor_remainder(i64 a, i64 b) { return a - floor_divide(a, b) * b; }
