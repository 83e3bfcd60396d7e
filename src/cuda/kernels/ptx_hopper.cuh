// The instructions of sm_90a: transaction barriers, the copy engine, and a warpgroup's products.
#pragma once

// --- Barriers in shared memory that count the bytes of copies ---

INLINE void barrier_init(unsigned barrier, unsigned arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals)
                 : "memory");
}

// Follows `barrier_init`, before the block or the cluster meets.
INLINE void fence_new_barriers() {
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

INLINE void barrier_arrive(unsigned barrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

INLINE void barrier_expect(unsigned barrier, unsigned bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
                 : "memory");
}

INLINE void barrier_wait(unsigned barrier, unsigned parity) {
    asm volatile(
        "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;"
        " @!done bra again; }" ::"r"(barrier),
        "r"(parity)
        : "memory");
}

// --- Numbered barriers for some of a block's threads ---

template <int COUNT> INLINE void threads_meet(int barrier) {
    asm volatile("bar.sync %0, %1;" ::"r"(barrier), "n"(COUNT) : "memory");
}

template <int COUNT> INLINE void threads_arrive(int barrier) {
    asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "n"(COUNT) : "memory");
}

// --- The copy engine ---

// Shows this thread's writes to shared memory to the copy engine and the tensor cores.
INLINE void fence_asynchronous_units() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

INLINE void prefetch_tensor_map(const TensorMap *map) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(map));
}

INLINE void copy_bulk(unsigned target, const void *source, unsigned bytes, unsigned barrier) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1], %2, [%3];" ::"r"(target),
                 "l"(source), "r"(bytes), "r"(barrier)
                 : "memory");
}

// Brings bytes as far as L2.
INLINE void prefetch_bulk(const void *source, unsigned bytes) {
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(source), "r"(bytes));
}

// The box of a tensor map that starts at `corner`, innermost axis first.
INLINE void copy_box(unsigned target, const TensorMap *map, const int (&corner)[5],
                     unsigned barrier) {
    asm volatile("cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%2, %3, %4, %5, %6}], [%7];" ::"r"(target),
                 "l"(map), "r"(corner[0]), "r"(corner[1]), "r"(corner[2]), "r"(corner[3]),
                 "r"(corner[4]), "r"(barrier)
                 : "memory");
}

// --- Clusters: blocks that run together, and reach each other's shared memory ---

INLINE int cluster_rank() {
    int rank;
    asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
    return rank;
}

// All threads of the cluster meet, and see each other's new barriers, but no other writes.
INLINE void cluster_meet() {
    asm volatile("barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;" ::
                     : "memory");
}

// The same place in the shared memory of the block `rank`, which must not end while it is written.
INLINE unsigned peer_address(unsigned own, int rank) {
    asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(own) : "r"(rank));
    return own;
}

INLINE void barrier_arrive_at_peer(unsigned barrier) {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(barrier) : "memory");
}

// The barrier, in the same block as the target, counts the bytes.
INLINE void send_to_peer(unsigned target, const unsigned (&words)[4], unsigned barrier) {
    asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32"
                 " [%0], {%1, %2, %3, %4}, [%5];" ::"r"(target),
                 "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]), "r"(barrier)
                 : "memory");
}

// As `copy_box`, to the same place and barrier in each block that has its bit in `ranks`.
INLINE void copy_box_to_cluster(unsigned target, const TensorMap *map, const int (&corner)[5],
                                unsigned barrier, uint16_t ranks) {
    asm volatile("cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 ".multicast::cluster [%0], [%1, {%2, %3, %4, %5, %6}], [%7], %8;" ::"r"(target),
                 "l"(map), "r"(corner[0]), "r"(corner[1]), "r"(corner[2]), "r"(corner[3]),
                 "r"(corner[4]), "r"(barrier), "h"(ranks)
                 : "memory");
}

// --- A warpgroup's share of the registers, for each of its threads ---

template <int COUNT> INLINE void lower_registers() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}

template <int COUNT> INLINE void raise_registers() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT));
}

// --- A warpgroup's products ---

// A matrix of 32 bytes a row, whose rows are ROW_BYTES apart, as the copy engine swizzles them. The
// swizzle is a function of the address, so the matrix may start at any row, and so may each 8 of
// its rows, PITCH rows after the last. `offset` is a constant.
template <int ROW_BYTES, int PITCH = 8>
INLINE uint64_t swizzled_matrix(unsigned address, int offset) {
    constexpr uint64_t MODE = ROW_BYTES == 128 ? 1 : ROW_BYTES == 64 ? 2 : 3;
    return MODE << 62 | uint64_t(PITCH * ROW_BYTES / 16) << 32 | (address / 16 + offset / 16);
}

// 16 such rows, which go on in further panels PANEL_BYTES apart, for `add_product_by_rows`.
template <int ROW_BYTES, int PANEL_BYTES>
INLINE uint64_t swizzled_panels(unsigned address, int offset) {
    return swizzled_matrix<ROW_BYTES>(address + (PANEL_BYTES << 16), offset);
}

// A matrix of 32 bytes a row, in blocks of 8 rows by 16 bytes, two blocks to each 8 rows.
INLINE uint64_t blocked_matrix(unsigned address, int offset) {
    return uint64_t(256 / 16) << 32 | ((128 / 16 << 16) + address / 16 + offset / 16);
}

INLINE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits for all committed groups of products but the newest PENDING.
template <int PENDING> INLINE void wait_for_products() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// The host names the operands' types in WGMMA_FORM. An instruction ends in these settings: it adds
// to the sums; floats are not negated; and 16-bit ones in shared memory are not transposed.
#if INTEGER_SUMS
#define PTX_SUM "+r"
#define PTX_SETTINGS "1"
#else
#define PTX_SUM "+f"
#define PTX_SETTINGS "1, 1, 1"
#endif
#if OPERAND_BYTES == 2
#define PTX_AS_IT_LIES ", 0"
#else
#define PTX_AS_IT_LIES
#endif
#define PTX_ONE_SHARED PTX_SETTINGS PTX_AS_IT_LIES
#define PTX_BOTH_SHARED PTX_ONE_SHARED PTX_AS_IT_LIES

// Keeps the compiler from moving any use of the sums across this point.
template <class Sum, int COUNT> INLINE void pin_sums(Sum (&sums)[COUNT]) {
    UNROLLED (index, COUNT) asm volatile("" : PTX_SUM(sums[index]));
}

INLINE void pin_fragment(unsigned (&fragment)[4]) {
    UNROLLED (index, 4) asm volatile("" : "+r"(fragment[index]));
}

// A move that ptxas cannot merge. It serialises all products if two shapes share a register.
INLINE float distinct_copy(float value) {
    float copy;
    asm volatile("add.f32 %0, %1, 0f00000000;" : "=f"(copy) : "f"(value));
    return copy;
}

// clang-format off
#define PTX_EIGHT_SUMS(i) PTX_SUM(sums[i]), PTX_SUM(sums[i + 1]), PTX_SUM(sums[i + 2]), \
    PTX_SUM(sums[i + 3]), PTX_SUM(sums[i + 4]), PTX_SUM(sums[i + 5]), PTX_SUM(sums[i + 6]), \
    PTX_SUM(sums[i + 7])
#define PTX_NAMES_16 "%0,%1,%2,%3,%4,%5,%6,%7"
#define PTX_NAMES_32 PTX_NAMES_16 ",%8,%9,%10,%11,%12,%13,%14,%15"
#define PTX_NAMES_48 PTX_NAMES_32 ",%16,%17,%18,%19,%20,%21,%22,%23"
#define PTX_NAMES_64 PTX_NAMES_48 ",%24,%25,%26,%27,%28,%29,%30,%31"
#define PTX_NAMES_80 PTX_NAMES_64 ",%32,%33,%34,%35,%36,%37,%38,%39"
#define PTX_NAMES_96 PTX_NAMES_80 ",%40,%41,%42,%43,%44,%45,%46,%47"
#define PTX_NAMES_112 PTX_NAMES_96 ",%48,%49,%50,%51,%52,%53,%54,%55"
#define PTX_NAMES_128 PTX_NAMES_112 ",%56,%57,%58,%59,%60,%61,%62,%63"
#define PTX_NAMES_144 PTX_NAMES_128 ",%64,%65,%66,%67,%68,%69,%70,%71"
#define PTX_NAMES_160 PTX_NAMES_144 ",%72,%73,%74,%75,%76,%77,%78,%79"
#define PTX_NAMES_176 PTX_NAMES_160 ",%80,%81,%82,%83,%84,%85,%86,%87"
#define PTX_NAMES_192 PTX_NAMES_176 ",%88,%89,%90,%91,%92,%93,%94,%95"
#define PTX_NAMES_208 PTX_NAMES_192 ",%96,%97,%98,%99,%100,%101,%102,%103"
#define PTX_NAMES_224 PTX_NAMES_208 ",%104,%105,%106,%107,%108,%109,%110,%111"
#define PTX_NAMES_240 PTX_NAMES_224 ",%112,%113,%114,%115,%116,%117,%118,%119"
#define PTX_NAMES_256 PTX_NAMES_240 ",%120,%121,%122,%123,%124,%125,%126,%127"
#define PTX_SUMS_16 PTX_EIGHT_SUMS(0)
#define PTX_SUMS_32 PTX_SUMS_16, PTX_EIGHT_SUMS(8)
#define PTX_SUMS_48 PTX_SUMS_32, PTX_EIGHT_SUMS(16)
#define PTX_SUMS_64 PTX_SUMS_48, PTX_EIGHT_SUMS(24)
#define PTX_SUMS_80 PTX_SUMS_64, PTX_EIGHT_SUMS(32)
#define PTX_SUMS_96 PTX_SUMS_80, PTX_EIGHT_SUMS(40)
#define PTX_SUMS_112 PTX_SUMS_96, PTX_EIGHT_SUMS(48)
#define PTX_SUMS_128 PTX_SUMS_112, PTX_EIGHT_SUMS(56)
#define PTX_SUMS_144 PTX_SUMS_128, PTX_EIGHT_SUMS(64)
#define PTX_SUMS_160 PTX_SUMS_144, PTX_EIGHT_SUMS(72)
#define PTX_SUMS_176 PTX_SUMS_160, PTX_EIGHT_SUMS(80)
#define PTX_SUMS_192 PTX_SUMS_176, PTX_EIGHT_SUMS(88)
#define PTX_SUMS_208 PTX_SUMS_192, PTX_EIGHT_SUMS(96)
#define PTX_SUMS_224 PTX_SUMS_208, PTX_EIGHT_SUMS(104)
#define PTX_SUMS_240 PTX_SUMS_224, PTX_EIGHT_SUMS(112)
#define PTX_SUMS_256 PTX_SUMS_240, PTX_EIGHT_SUMS(120)
#define PTX_FRAGMENT "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3])

// One link of a chain of widths.
#define PTX_WGMMA(n, operands, ...)                                                                \
    if constexpr (2 * COUNT == n)                                                                  \
        asm volatile("wgmma.mma_async.sync.aligned.m64n" #n WGMMA_FORM " {" PTX_NAMES_##n "}, "    \
                     operands ";" : PTX_SUMS_##n : __VA_ARGS__);                                   \
    else
#define PTX_NO_OTHER_WIDTH static_assert(COUNT < 0, "wgmma is not written out for this width")

// sums += a (64 rows) times the transpose of b (2 * COUNT rows), of 32 bytes each, both in shared
// memory.
template <class Sum, int COUNT>
INLINE void add_product(Sum (&sums)[COUNT], uint64_t a, uint64_t b) {
    PTX_WGMMA(16, "%8, %9, " PTX_BOTH_SHARED, "l"(a), "l"(b))
    PTX_WGMMA(32, "%16, %17, " PTX_BOTH_SHARED, "l"(a), "l"(b))
    PTX_WGMMA(48, "%24, %25, " PTX_BOTH_SHARED, "l"(a), "l"(b))
    PTX_WGMMA(64, "%32, %33, " PTX_BOTH_SHARED, "l"(a), "l"(b))
    PTX_WGMMA(80, "%40, %41, " PTX_BOTH_SHARED, "l"(a), "l"(b))
    PTX_WGMMA(96, "%48, %49, " PTX_BOTH_SHARED, "l"(a), "l"(b))
    PTX_WGMMA(112, "%56, %57, " PTX_BOTH_SHARED, "l"(a), "l"(b))
    PTX_WGMMA(128, "%64, %65, " PTX_BOTH_SHARED, "l"(a), "l"(b))
    PTX_WGMMA(144, "%72, %73, " PTX_BOTH_SHARED, "l"(a), "l"(b))
    PTX_WGMMA(160, "%80, %81, " PTX_BOTH_SHARED, "l"(a), "l"(b))
    PTX_WGMMA(192, "%96, %97, " PTX_BOTH_SHARED, "l"(a), "l"(b))
    PTX_WGMMA(256, "%128, %129, " PTX_BOTH_SHARED, "l"(a), "l"(b))
    PTX_NO_OTHER_WIDTH;
}

// The same, with each warp's 16 rows of a in its registers.
template <class Sum, int COUNT>
INLINE void add_product(Sum (&sums)[COUNT], const unsigned (&a)[4], uint64_t b) {
    PTX_WGMMA(16, "{%8,%9,%10,%11}, %12, " PTX_ONE_SHARED, PTX_FRAGMENT, "l"(b))
    PTX_WGMMA(32, "{%16,%17,%18,%19}, %20, " PTX_ONE_SHARED, PTX_FRAGMENT, "l"(b))
    PTX_WGMMA(48, "{%24,%25,%26,%27}, %28, " PTX_ONE_SHARED, PTX_FRAGMENT, "l"(b))
    PTX_WGMMA(64, "{%32,%33,%34,%35}, %36, " PTX_ONE_SHARED, PTX_FRAGMENT, "l"(b))
    PTX_WGMMA(128, "{%64,%65,%66,%67}, %68, " PTX_ONE_SHARED, PTX_FRAGMENT, "l"(b))
    PTX_WGMMA(256, "{%128,%129,%130,%131}, %132, " PTX_ONE_SHARED, PTX_FRAGMENT, "l"(b))
    PTX_NO_OTHER_WIDTH;
}

// For 16-bit operands: as the first, but it replaces the sums.
template <class Sum, int COUNT>
INLINE void set_product(Sum (&sums)[COUNT], uint64_t a, uint64_t b) {
    PTX_WGMMA(64, "%32, %33, 0, 1, 1, 0, 0", "l"(a), "l"(b))
    PTX_WGMMA(112, "%56, %57, 0, 1, 1, 0, 0", "l"(a), "l"(b))
    PTX_WGMMA(128, "%64, %65, 0, 1, 1, 0, 0", "l"(a), "l"(b))
    PTX_NO_OTHER_WIDTH;
}

// For 16-bit operands: sums += a (in registers) times b, which has 16 rows of 2 * COUNT.
template <class Sum, int COUNT>
INLINE void add_product_by_rows(Sum (&sums)[COUNT], const unsigned (&a)[4], uint64_t b) {
    PTX_WGMMA(32, "{%16,%17,%18,%19}, %20, 1, 1, 1, 1", PTX_FRAGMENT, "l"(b))
    PTX_WGMMA(64, "{%32,%33,%34,%35}, %36, 1, 1, 1, 1", PTX_FRAGMENT, "l"(b))
    PTX_WGMMA(96, "{%48,%49,%50,%51}, %52, 1, 1, 1, 1", PTX_FRAGMENT, "l"(b))
    PTX_WGMMA(128, "{%64,%65,%66,%67}, %68, 1, 1, 1, 1", PTX_FRAGMENT, "l"(b))
    PTX_WGMMA(160, "{%80,%81,%82,%83}, %84, 1, 1, 1, 1", PTX_FRAGMENT, "l"(b))
    PTX_WGMMA(192, "{%96,%97,%98,%99}, %100, 1, 1, 1, 1", PTX_FRAGMENT, "l"(b))
    PTX_WGMMA(224, "{%112,%113,%114,%115}, %116, 1, 1, 1, 1", PTX_FRAGMENT, "l"(b))
    PTX_WGMMA(256, "{%128,%129,%130,%131}, %132, 1, 1, 1, 1", PTX_FRAGMENT, "l"(b))
    PTX_NO_OTHER_WIDTH;
}
// clang-format on
