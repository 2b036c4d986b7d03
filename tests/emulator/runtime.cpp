// Runs a kernel's threads as fibers, one block at a time, and checks every memory access.
//
// Kernels are compiled with -fsanitize=thread but linked against this file, so the compiler's
// hooks land in `check`. It knows each buffer's bounds and, for shared memory, who touched each
// byte since the last barrier.
#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <cstdint>
#include <cstdio>
#include <cstring>
#include <vector>

#include "runtime.h"

uint3 threadIdx, blockIdx, blockDim, gridDim;
alignas(16) unsigned char dynamic_shared_memory[256 * 1024];

namespace {

constexpr int MOST_THREADS = 1024;
constexpr size_t STACK_BYTES = 128 * 1024;

enum State { READY, AT_BARRIER, AT_WARP_CALL, DONE };

struct Fiber {
    jmp_buf resume;
    State state;
    uint3 index;
    unsigned mask;
    unsigned long long offered, received[32];
};

struct Range {
    uintptr_t start, bytes;
    bool holds(uintptr_t address, size_t size) const { return address - start < bytes && address - start + size <= bytes; }
};

// The last access to a byte of shared memory. `thread` is -1 for none.
struct Touch {
    int thread = -1;
    unsigned barrier = 0, warp_barrier = 0;
    bool atomic = false;
};

struct History {
    Touch write, read, other_warp_read;
};

Fiber fibers[MOST_THREADS];
char* stacks;
jmp_buf scheduler, launch_exit;
int current, threads, votes, tally;
unsigned barriers, warp_barriers[MOST_THREADS / 32];
bool in_atomic;
void (*body)(void**);
void** arguments;
char* message;
std::vector<Range> buffers;
Range constants, shared[2];
std::vector<History> history[2];

[[noreturn]] void fail(const char* what) {
    snprintf(message, 256, "%s, in thread (%u, %u, %u) of block (%u, %u, %u)", what, threadIdx.x, threadIdx.y,
             threadIdx.z, blockIdx.x, blockIdx.y, blockIdx.z);
    _longjmp(launch_exit, 1);
}

void yield(State state) {
    fibers[current].state = state;
    if (!_setjmp(fibers[current].resume)) _longjmp(scheduler, 1);
}

void run_fiber() {
    yield(READY);
    body(arguments);
    for (;;) {
        yield(DONE);
        body(arguments);
    }
}

void start_fiber(int thread) {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {stacks + thread * STACK_BYTES, 0, STACK_BYTES};
    makecontext(&context, run_fiber, 0);
    current = thread;
    if (!_setjmp(scheduler)) setcontext(&context);
}

void resume(int thread) {
    current = thread;
    threadIdx = fibers[thread].index;
    if (!_setjmp(scheduler)) _longjmp(fibers[thread].resume, 1);
}

bool unordered(const Touch& touch) {
    if (touch.thread < 0 || touch.thread == current || touch.barrier != barriers) return false;
    if (touch.atomic && in_atomic) return false;
    return touch.thread / 32 != current / 32 || touch.warp_barrier == warp_barriers[current / 32];
}

void check_shared(History* bytes, size_t size, bool writing) {
    const Touch now{current, barriers, warp_barriers[current / 32], in_atomic};
    for (History* byte = bytes; byte < bytes + size; byte++) {
        if (unordered(byte->write) || (writing && (unordered(byte->read) || unordered(byte->other_warp_read))))
            fail("race on shared memory: a barrier is missing");
        if (writing) {
            byte->write = now;
        } else {
            if (byte->read.thread / 32 != current / 32) byte->other_warp_read = byte->read;
            if (!unordered(byte->read) || byte->read.thread / 32 != current / 32) byte->read = now;
        }
    }
}

void check(const void* pointer, size_t size, size_t alignment, bool writing) {
    const uintptr_t address = (uintptr_t)pointer;
    if (address - (uintptr_t)stacks < MOST_THREADS * STACK_BYTES) return;
    if (!writing && constants.holds(address, size)) return;
    for (int kind = 0; kind < 2; kind++) {
        if (!shared[kind].holds(address, size)) continue;
        if (address % alignment) fail("misaligned access to shared memory");
        return check_shared(&history[kind][address - shared[kind].start], size, writing);
    }
    for (const Range& buffer : buffers) {
        if (!buffer.holds(address, size)) continue;
        if (address % alignment) fail("misaligned access");
        return;
    }
    fail(writing ? "write out of bounds" : "read out of bounds");
}

// Lets the lanes of a warp call go on, once all that its mask names have arrived or exited.
bool release_warp_call(int thread) {
    const int first = thread / 32 * 32;
    const unsigned mask = fibers[thread].mask;
    unsigned long long offered[32];
    unsigned present = 0;
    for (int lane = 0; lane < 32; lane++) {
        const Fiber& peer = fibers[first + lane];
        offered[lane] = ~0ull;
        if (!(mask >> lane & 1) || first + lane >= threads || peer.state == DONE) continue;
        if (peer.state != AT_WARP_CALL || peer.mask != mask) return false;
        offered[lane] = peer.offered;
        present |= 1u << lane;
    }
    for (int lane = 0; lane < 32; lane++) {
        if (!(present >> lane & 1)) continue;
        memcpy(fibers[first + lane].received, offered, sizeof offered);
        fibers[first + lane].mask = present;
        fibers[first + lane].state = READY;
    }
    return true;
}

void run_block(bool reversed) {
    for (const Range& range : shared) memset((void*)range.start, 0xff, range.bytes);
    for (int thread = 0; thread < threads; thread++) fibers[thread].state = READY;
    for (barriers++;;) {
        bool moved = false;
        int done = 0, waiting = 0;
        for (int turn = 0; turn < threads; turn++) {
            const int thread = reversed ? threads - 1 - turn : turn;
            if (fibers[thread].state == READY) resume(thread), moved = true;
        }
        for (int thread = 0; thread < threads; thread++) {
            if (fibers[thread].state == AT_WARP_CALL) moved |= release_warp_call(thread);
            done += fibers[thread].state == DONE;
            waiting += fibers[thread].state == AT_BARRIER;
        }
        if (done == threads) return;
        if (done + waiting == threads) {
            barriers++, tally = votes, votes = 0;
            for (int thread = 0; thread < threads; thread++)
                if (fibers[thread].state == AT_BARRIER) fibers[thread].state = READY;
        } else if (!moved) {
            fail("deadlock: threads wait at different barriers or warp calls");
        }
    }
}

// CuPy compiles kernels to take float denormals for zero. The CPU's switch does the same to doubles.
struct FlushDenormals {
#ifdef __x86_64__
    const unsigned saved = __builtin_ia32_stmxcsr();
    FlushDenormals() { __builtin_ia32_ldmxcsr(saved | 0x8040); }
    ~FlushDenormals() { __builtin_ia32_ldmxcsr(saved); }
#endif
};

}  // namespace

extern "C" {

int block_barrier(int vote) {
    votes += vote != 0;
    yield(AT_BARRIER);
    return tally;
}

unsigned warp_exchange(unsigned mask, unsigned long long value, unsigned long long* received) {
    Fiber& self = fibers[current];
    if (!(mask >> current % 32 & 1)) fail("a warp call's mask leaves out its caller");
    self.mask = mask, self.offered = value;
    yield(AT_WARP_CALL);
    memcpy(received, self.received, sizeof self.received);
    return self.mask;
}

void warp_barrier(unsigned mask) {
    unsigned long long unused[32];
    const unsigned before = warp_barriers[current / 32];
    warp_exchange(mask, 0, unused);
    if (warp_barriers[current / 32] == before) warp_barriers[current / 32]++;
}

int lane_index() { return current % 32; }
void set_atomic(bool on) { in_atomic = on; }

// `ranges` holds (start, bytes) for the module's constants, its static shared memory, then each buffer.
int launch(void (*kernel)(void**), void** values, const unsigned* shape, size_t dynamic_bytes, const Range* ranges,
           int range_count, int reversed, char* error) {
    static int started = 0;
    if (!stacks) stacks = (char*)mmap(0, MOST_THREADS * STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    body = kernel, arguments = values, message = error, in_atomic = false, votes = 0;
    gridDim = {shape[0], shape[1], shape[2]}, blockDim = {shape[3], shape[4], shape[5]};
    threads = blockDim.x * blockDim.y * blockDim.z;
    constants = ranges[0], shared[0] = ranges[1], shared[1] = {(uintptr_t)dynamic_shared_memory, dynamic_bytes};
    buffers.assign(ranges + 2, ranges + range_count);
    for (uint3* index : {&threadIdx, &blockIdx, &blockDim, &gridDim}) buffers.push_back({(uintptr_t)index, sizeof *index});
    for (int kind = 0; kind < 2; kind++)
        if (history[kind].size() < shared[kind].bytes) history[kind].resize(shared[kind].bytes);
    for (; started < threads; started++) start_fiber(started);
    for (unsigned thread = 0; thread < (unsigned)threads; thread++)
        fibers[thread].index = {thread % blockDim.x, thread / blockDim.x % blockDim.y, thread / blockDim.x / blockDim.y};
    const FlushDenormals flush;
    if (_setjmp(launch_exit)) return started = 0, 1;
    const size_t blocks = (size_t)gridDim.x * gridDim.y * gridDim.z;
    for (size_t turn = 0; turn < blocks; turn++) {
        const size_t block = reversed ? blocks - 1 - turn : turn;
        blockIdx = {unsigned(block % gridDim.x), unsigned(block / gridDim.x % gridDim.y), unsigned(block / gridDim.x / gridDim.y)};
        run_block(reversed);
    }
    return 0;
}

#define HOOKS(size)                                                                     \
    void __tsan_read##size(void* p) { check(p, size, size, false); }                    \
    void __tsan_write##size(void* p) { check(p, size, size, true); }                    \
    void __tsan_unaligned_read##size(void* p) { check(p, size, 1, false); }             \
    void __tsan_unaligned_write##size(void* p) { check(p, size, 1, true); }
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
void __tsan_read_range(void* p, size_t size) { check(p, size, 1, false); }
void __tsan_write_range(void* p, size_t size) { check(p, size, 1, true); }
void __tsan_init() {}
}
