// Runs `Body` at every point of its space, with up to 16 bytes an access. A thread makes CALLS
// calls, which cover the whole of a short AXIS. Their coordinates on it are constants, so the
// compiler shares what does not depend on them, and settles what depends on nothing else.

constexpr int LAST = Body::RANK - 1;

extern "C" __global__ void __launch_bounds__(THREADS)
    map(const __grid_constant__ Arguments arguments) {
    const Body::Index number = Body::Index(blockIdx.x) * THREADS + threadIdx.x;
    let_later_kernels_start();
    wait_for_earlier_kernels();
    if (number >= arguments.count) return;
    Point<Body> point = {};
    arguments.space.locate(number, point);
    point[LAST] *= Body::LANES;
    const auto each_call = [&](auto visit) {
        UNROLLED (call, CALLS) {
            if (CALLS > 1) point[AXIS] = AXIS == LAST ? call * Body::LANES : call;
            visit(call);
        }
    };
    Loads<Body> loads[CALLS];
    each_call([&](int call) { loads[call].start(arguments, point); });
    each_call([&](int call) {
        Values<Body> unused = {};
        loads[call].end(arguments, point, unused);
    });
}
