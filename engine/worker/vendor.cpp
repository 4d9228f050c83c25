// MKL chooses its kernels by the instructions that a CPU has only if that is Intel's, and asks this function whether it
// is. On AMD's Zen 4 and later, its AVX-512 kernels multiply matrices twice as fast as those that it would take.
extern "C" {

using VendorTest = int (*)();

[[gnu::visibility("default")]] VendorTest mkl_serv_get_cpu_true() {
  return [] { return 1; };
}
}
