// The order in which a convolution visits its tiles of HEIGHT by WIDTH pixels.
#pragma once

// The first output pixel of a tile.
struct Corner {
    int image, y, x;
};

// A layer starts where the one before it ended, on what L2 still holds.
template <int HEIGHT, int WIDTH> INLINE Corner corner_of(const Arguments &arguments, int tile) {
    int place[3];
    arguments.tiles.locate(arguments.reverse ? arguments.tile_count - 1 - tile : tile, place);
    return {place[0], place[1] * HEIGHT, place[2] * WIDTH};
}
