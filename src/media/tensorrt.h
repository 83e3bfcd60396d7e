// The TensorRT release that the builder and the VapourSynth plugin answer to.
#pragma once

// 10.16.99. From 11 on, scripts convert models to float16 themselves, without our guards against
// overflow. They name engines after the version, so one that NVIDIA lacks keeps ours from theirs.
#define TENSORRT_VERSION "101699"
