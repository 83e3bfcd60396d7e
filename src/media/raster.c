#include "media/raster.h"

#include <math.h>
#include <string.h>

// One plane's size, in its own pixels.
typedef struct plane_size {
    int64_t width, height;
    size_t pixel_bytes, bytes;
} plane_size;

static int64_t shrunk(int64_t pixels, int shift) { return divide_up(pixels, (int64_t)1 << shift); }

static plane_size plane_size_of(const raster *raster, int index) {
    const raster_layer *layer = &raster->layers[index];
    plane_size size = {shrunk(raster->width, layer->x_shift),
                       shrunk(raster->height, layer->y_shift),
                       (size_t)MAX(layer->channels, 1) * number_bytes(raster->type)};
    size.bytes = (size_t)(size.width * size.height) * size.pixel_bytes;
    return size;
}

graph_shape raster_shape(const raster *raster, int index, int frames) {
    const raster_layer *layer = &raster->layers[index];
    const plane_size size = plane_size_of(raster, index);
    return layer->channels ? GRAPH_SHAPE(1, size.height, size.width, layer->channels)
                           : GRAPH_SHAPE(frames, layer->planes, size.height, size.width);
}

size_t raster_offset(const raster *raster, int layer) {
    size_t offset = 0;
    for (int index = 0; index < layer; index++)
        offset += (size_t)raster->layers[index].planes * plane_size_of(raster, index).bytes;
    return offset;
}

// --- Cutting ---

static int64_t clamped(int64_t value, int64_t least, int64_t most) {
    return MIN(MAX(value, least), most);
}

static void cut_row(char *target, int64_t count, const char *row, plane_size size, int64_t left) {
    const size_t pixel = size.pixel_bytes;
    const int64_t first = clamped(-left, 0, count), end = clamped(size.width - left, first, count);
    for (int64_t x = 0; x < first; x++) memcpy(target + x * pixel, row, pixel);
    if (first < end)
        memcpy(target + first * pixel, row + (left + first) * pixel, (size_t)(end - first) * pixel);
    for (int64_t x = end; x < count; x++)
        memcpy(target + x * pixel, row + (size.width - 1) * pixel, pixel);
}

void raster_cut(const raster *whole, const void *samples, int64_t x, int64_t y, const raster *tile,
                int index, void *target) {
    const raster_layer *layer = &whole->layers[index];
    const plane_size from = plane_size_of(whole, index), to = plane_size_of(tile, index);
    const int64_t left = x / (1 << layer->x_shift), top = y / (1 << layer->y_shift);
    const char *plane = (const char *)samples + raster_offset(whole, index);
    char *next = target;
    for (int count = 0; count < layer->planes; count++, plane += from.bytes)
        for (int64_t row = 0; row < to.height; row++, next += to.width * to.pixel_bytes) {
            const int64_t source_row = clamped(top + row, 0, from.height - 1);
            cut_row(next, to.width, plane + source_row * from.width * from.pixel_bytes, from, left);
        }
}

// --- Pasting ---

static raster_span span_in_plane(raster_span span, int shift, int64_t limit) {
    const int64_t end = MIN(shrunk(span.end, shift), limit);
    return (raster_span){span.origin >> shift, shrunk(span.start, shift), shrunk(span.solid, shift),
                         end};
}

static float share_at(raster_span span, int64_t place) {
    if (place >= span.solid) return 1;
    return ((float)(place - span.start) + 0.5f) / (float)(span.solid - span.start);
}

// Both rows start at the span's start, and are blended up to `end`.
static void blend_row(char *target, const char *source, brazen_type type, int channels,
                      raster_span span, int64_t end, float row_share) {
    enum { BATCH = 256 };
    const size_t bytes = number_bytes(type);
    const int64_t total = (end - span.start) * channels;
    const bool rounds = !number_is_float(type);
    for (int64_t done = 0; done < total; done += BATCH) {
        const size_t count = (size_t)MIN(total - done, BATCH);
        float below[BATCH], above[BATCH];
        number_convert(BRAZEN_FLOAT32, below, type, target + done * bytes, count);
        number_convert(BRAZEN_FLOAT32, above, type, source + done * bytes, count);
        for (size_t index = 0; index < count; index++) {
            const int64_t place = span.start + (done + (int64_t)index) / channels;
            below[index] += (above[index] - below[index]) * row_share * share_at(span, place);
            if (rounds) below[index] = rintf(below[index]);
        }
        number_convert(type, target + done * bytes, BRAZEN_FLOAT32, below, count);
    }
}

static void paste_layer(const raster *tile, const char *source, raster_span x, raster_span y,
                        const raster *whole, char *target, int index) {
    const raster_layer *layer = &whole->layers[index];
    const plane_size from = plane_size_of(tile, index), to = plane_size_of(whole, index);
    x = span_in_plane(x, layer->x_shift, to.width);
    y = span_in_plane(y, layer->y_shift, to.height);
    const size_t pixel = to.pixel_bytes;
    for (int plane = 0; plane < layer->planes && x.start < x.end; plane++)
        for (int64_t row = y.start; row < y.end; row++) {
            const char *part = source + plane * from.bytes +
                               ((row - y.origin) * from.width + x.start - x.origin) * pixel;
            char *place = target + plane * to.bytes + (row * to.width + x.start) * pixel;
            const int64_t solid = row < y.solid ? x.end : MIN(x.solid, x.end);
            const size_t blended = (size_t)(solid - x.start) * pixel;
            blend_row(place, part, whole->type, MAX(layer->channels, 1), x, solid,
                      share_at(y, row));
            memcpy(place + blended, part + blended, (size_t)(x.end - solid) * pixel);
        }
}

void raster_paste(const raster *tile, const void *samples, raster_span x, raster_span y,
                  const raster *whole, void *target) {
    for (int index = 0; index < whole->layer_count; index++)
        paste_layer(tile, (const char *)samples + raster_offset(tile, index), x, y, whole,
                    (char *)target + raster_offset(whole, index), index);
}
