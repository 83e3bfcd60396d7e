// A script's call of `Model`: its arguments, read into a filter.
#pragma once

#include <VapourSynth4.h>

#include "base/status.h"

void VS_CC call_model(const VSMap *in, VSMap *out, void *unused, VSCore *core, const VSAPI *api);

int call_integer(const VSMap *in, const char *key, int index, int otherwise, const VSAPI *api);

// Raises the failure in the script, and destroys it.
void call_fail(VSMap *out, brazen_status *status, const VSAPI *api);
