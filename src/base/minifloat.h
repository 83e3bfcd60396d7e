// Floats of 16 bits and fewer. This file is both C and CUDA, so it includes nothing.
#pragma once
