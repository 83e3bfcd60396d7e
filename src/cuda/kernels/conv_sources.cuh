// For convolutions whose source does not fix how many channels they read.
#pragma once

// Where one of the input's channels lies, among the SOURCES that follow each other along them.
struct SourceChannel {
    int source = 0, plane_bits, plane, in_plane;

    INLINE SourceChannel(const Arguments &arguments, int channel) {
        UNROLLED (earlier, SOURCES - 1)
            if (source == earlier && channel >= arguments.channels[earlier]) {
                channel -= arguments.channels[earlier];
                source++;
            }
        plane_bits = arguments.plane_bits[source];
        plane = channel >> plane_bits;
        in_plane = channel - (plane << plane_bits);
    }
};
