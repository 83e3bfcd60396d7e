// Runs `Body` at every point of its space: one call, of up to 16 bytes an access, for each thread.

extern "C" __global__ void __launch_bounds__(THREADS)
    map(const __grid_constant__ Arguments arguments) {
    const Body::Index first = (Body::Index(blockIdx.x) * THREADS + threadIdx.x) * Body::LANES;
    let_later_kernels_start();
    wait_for_earlier_kernels();
    if (first >= arguments.count) return;
    Point<Body> point;
    arguments.space.locate(first, point);
    Values<Body> unused = {};
    run<Body>(arguments, point, unused);
}
