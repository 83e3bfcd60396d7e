// The entry point, and the two functions that tell scripts about the plugin and the GPU.
#include "call.h"
#include "cuda/backend.h"
#include "media/tensorrt.h"

// vs-mlrt takes these for bytes.
static void set_bytes(VSMap *map, const char *key, const char *text, const VSAPI *api) {
    api->mapSetData(map, key, text, -1, dtBinary, maReplace);
}

static void VS_CC version(const VSMap *in, VSMap *out, void *plugin, VSCore *core,
                          const VSAPI *api) {
    (void)in, (void)core;
    set_bytes(out, "version", brazen_version(), api);
    set_bytes(out, "tensorrt_version", TENSORRT_VERSION, api);
    set_bytes(out, "tensorrt_version_build", TENSORRT_VERSION, api);
    set_bytes(out, "path", api->getPluginPath(plugin), api);
}

static void VS_CC device_properties(const VSMap *in, VSMap *out, void *plugin, VSCore *core,
                                    const VSAPI *api) {
    (void)plugin, (void)core;
    const int ordinal = call_integer(in, "device_id", 0, 0, api);
    cuda_description device = {.name = "CPU"}; // which is device 0 where there is no GPU
    brazen_status *status = cuda_describe(ordinal, &device);
    if (status && ordinal != 0) {
        call_fail(out, status_at(status, "brazen.DeviceProperties"), api);
        return;
    }
    brazen_status_destroy(status);
    set_bytes(out, "name", device.name, api);
    api->mapSetInt(out, "major", device.architecture / 10, maReplace);
    api->mapSetInt(out, "minor", device.architecture % 10, maReplace);
    api->mapSetInt(out, "multi_processor_count", device.multiprocessors, maReplace);
}

VS_EXTERNAL_API(void) VapourSynthPluginInit2(VSPlugin *plugin, const VSPLUGINAPI *api) {
    api->configPlugin("brazen", "brazen", "brazen runs ONNX models", VS_MAKE_VERSION(1, 0),
                      VAPOURSYNTH_API_VERSION, 0, plugin);
    api->registerFunction("Model",
                          "clips:vnode[];engine_path:data;overlap:int[]:opt;tilesize:int[]:opt;"
                          "device_id:int:opt;use_cuda_graph:int:opt;num_streams:int:opt;"
                          "verbosity:int:opt;flexible_output_prop:data:opt;options:data[]:opt;",
                          "any", call_model, NULL, plugin);
    api->registerFunction("Version", "", "any", version, plugin, plugin);
    api->registerFunction("DeviceProperties", "device_id:int:opt;", "any", device_properties, NULL,
                          plugin);
}
