// What CUDA gives a kernel with no #include, for the host's compiler.
struct Coordinates {
  unsigned x;
};

extern Coordinates threadIdx asm("emulated_thread"), blockIdx asm("emulated_block"),
    blockDim asm("emulated_threads"), gridDim asm("emulated_blocks");

#define MATH(name) float name##f(float); double name(double);

extern "C" {
MATH(fabs) MATH(rint) MATH(floor) MATH(ceil) MATH(trunc) MATH(sqrt)
MATH(exp) MATH(log) MATH(tanh) MATH(sin) MATH(cos)
float powf(float, float), fmodf(float, float), fmaf(float, float, float);
double pow(double, double), fmod(double, double), fma(double, double, double);

void emulated_barrier();
unsigned long long emulated_shuffle(unsigned long long value, unsigned mask);
}

#define memcpy __builtin_memcpy
#define __forceinline__ inline
#define __global__
#define __launch_bounds__(threads)
#define __shared__ static
#define __syncthreads emulated_barrier

template <class T>
T __shfl_xor_sync(unsigned, T value, unsigned mask) {
  unsigned long long bits = 0;
  memcpy(&bits, &value, sizeof value);
  bits = emulated_shuffle(bits, mask);
  memcpy(&value, &bits, sizeof value);
  return value;
}

inline void atomicMax(unsigned long long* largest, unsigned long long value) {
  if (value > *largest) *largest = value;
}

template <class Argument>
Argument argument_of(void (*kernel)(Argument));
