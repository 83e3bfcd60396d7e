// Runs `Body` at every point of its space, if it reads along AXIS and writes along the last one.
// Tile:  DOWN threads along AXIS, each with CALLS calls, by ACROSS threads along the last axis.
// Why:   a warp has a SECTOR of elements along AXIS and the rest of its threads across, so both its
//        loads and its stores are of whole sectors, with no pass through shared memory.

extern "C" __global__ void __launch_bounds__(DOWN *ACROSS)
    transpose(const __grid_constant__ Arguments arguments) {
    using Index = Body::Index;
    constexpr int LAST = Body::RANK - 1;
    Point<Body> point;
    arguments.tiles.locate(Index(blockIdx.x), point);
    const Index top = point[AXIS] * DOWN * CALLS + threadIdx.x / (SECTOR * ACROSS) * SECTOR +
                      threadIdx.x % SECTOR;
    point[LAST] = (point[LAST] * ACROSS + threadIdx.x / SECTOR % ACROSS) * Body::LANES;
    let_later_kernels_start();
    wait_for_earlier_kernels();
    if (point[LAST] >= arguments.width) return;

    Loads<Body> loads[CALLS];
    UNROLLED (call, CALLS) {
        point[AXIS] = min(top + call * DOWN, Index(arguments.height - 1));
        loads[call].start(arguments, point);
    }
    UNROLLED (call, CALLS) {
        point[AXIS] = top + call * DOWN;
        Values<Body> unused = {};
        if (point[AXIS] < arguments.height) loads[call].end(arguments, point, unused);
    }
}
