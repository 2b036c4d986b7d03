// What a kernel's code calls in runtime.cpp.
struct uint3 {
    unsigned x, y, z;
};
#pragma GCC visibility push(default)
extern uint3 threadIdx, blockIdx, blockDim, gridDim;
extern unsigned char dynamic_shared_memory[];
extern "C" {
int block_barrier(int vote);
void warp_barrier(unsigned mask);
unsigned warp_exchange(unsigned mask, unsigned long long value, unsigned long long* received);
int lane_index();
void set_atomic(bool on);
}
#pragma GCC visibility pop
