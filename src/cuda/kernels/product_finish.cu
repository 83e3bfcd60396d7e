// Runs `Body` on a product that a library has left where the body stores its result.

template <class T> INLINE void load_product(const T *product, int64_t index, Values<Body> &values) {
    Vector<T, Body::LANES> sums;
    sums.load(product, index, true);
    UNROLLED (lane, Body::LANES) values[lane] = widen(sums[lane]);
}

extern "C" __global__ void __launch_bounds__(THREADS)
    product_finish(const __grid_constant__ Arguments arguments) {
    const Body::Index first = (Body::Index(blockIdx.x) * THREADS + threadIdx.x) * Body::LANES;
    if (first >= arguments.count) return;
    Point<Body> point;
    arguments.space.locate(first, point);
    const auto &layout = arguments.layout;
    Values<Body> values;
    load_product(arguments.product,
                 layout[0] + point[0] * layout[1] + point[1] * layout[2] + point[2], values);
#if MAY_OVERFLOW
    UNROLLED (lane, Body::LANES) require_finite(values[lane], arguments.overflow);
#endif
    run<Body>(arguments, point, values);
}
