// The TensorRT release that the builder and the VapourSynth plugin answer to.
#pragma once

// 10.16.0. Scripts compare the two's versions, and from 11 on they convert models to float16
// themselves, without our guards against overflow.
#define TENSORRT_VERSION "101600"
