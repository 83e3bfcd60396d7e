// The plugin's two entry points, and the devices that it offers: every usable GPU, or else the CPU.
// It never offers both, as ONNX Runtime refuses a provider for devices that differ in their memory,
// and its own selection policies would ask for just that.
#include <stdio.h>

#include "engine/options.h"
#include "provider.h"

typedef struct factory {
    OrtEpFactory table;
    gpu gpus[GPU_MOST];
    transfer transfer;     // which counts the GPUs
    brazen_status *no_gpu; // why there is none
    store_group group;
} factory;

static const char *factory_name(const OrtEpFactory *table) {
    (void)table;
    return EP_CONTEXT_SOURCE;
}

static const char *factory_vendor(const OrtEpFactory *table) {
    (void)table;
    return "brazen";
}

static uint32_t factory_vendor_id(const OrtEpFactory *table) {
    (void)table;
    return ORT_NVIDIA;
}

static const char *factory_version(const OrtEpFactory *table) {
    (void)table;
    return brazen_version();
}

// --- Devices ---

// BRAZEN_DEVICE narrows the choice, and if it names a GPU then there must be one.
static brazen_status *factory_find_gpus(factory *self) {
    options_device choice;
    STATUS_TRY(options_choose_device(options_or_defaults(NULL), &choice));
    const bool is_named = choice.kind == OPTIONS_DEVICE_CUDA;
    const int end = choice.kind == OPTIONS_DEVICE_CPU ? 0
                    : is_named                        ? choice.ordinal + 1
                                                      : GPU_MOST;
    if (end == 0) self->no_gpu = status_create(BRAZEN_DEVICE_ERROR, "BRAZEN_DEVICE is cpu");
    size_t count = 0;
    for (int ordinal = choice.ordinal; ordinal < end; ordinal++) {
        brazen_status *status = gpu_find(ordinal, &self->gpus[count]);
        if (status) gpu_release(&self->gpus[count]);
        if (is_named) STATUS_TRY(status);
        count += !status;
        self->no_gpu = status_first(self->no_gpu, status);
    }
    self->transfer = transfer_between(self->gpus, count);
    return NULL;
}

static gpu *factory_gpu_of(factory *self, const OrtHardwareDevice *hardware) {
    for (size_t index = 0; index < self->transfer.gpu_count; index++)
        if (self->gpus[index].hardware == hardware) return &self->gpus[index];
    return NULL;
}

static brazen_status *factory_offer_gpu(factory *self, const gpu *gpu, OrtEpDevice **offer) {
    char ordinal[16];
    snprintf(ordinal, sizeof ordinal, "%d", gpu->ordinal);
    OrtKeyValuePairs *options;
    ort->CreateKeyValuePairs(&options);
    ort->AddKeyValuePair(options, "device_id", ordinal);
    OrtStatus *status = ort_ep->CreateEpDevice(&self->table, gpu->hardware, NULL, options, offer);
    ort->ReleaseKeyValuePairs(options);
    if (!status) status = ort_ep->EpDevice_AddAllocatorInfo(*offer, gpu->memory.info);
    if (!status) status = ort_ep->EpDevice_AddAllocatorInfo(*offer, gpu->pinned.info);
    return ort_take_status(status);
}

static OrtStatus *factory_offer(OrtEpFactory *table, const OrtHardwareDevice *const *hardware,
                                size_t hardware_count, OrtEpDevice **offers, size_t room,
                                size_t *count) {
    factory *self = (factory *)table;
    for (*count = 0; *count < MIN(room, self->transfer.gpu_count); ++*count) {
        brazen_status *status = factory_offer_gpu(self, &self->gpus[*count], &offers[*count]);
        if (status) return ort_give_status(status);
    }
    for (size_t index = 0; *count == 0 && room > 0 && index < hardware_count; index++)
        if (ort->HardwareDevice_Type(hardware[index]) == OrtHardwareDeviceType_CPU)
            return ort_ep->CreateEpDevice(table, hardware[index], NULL, NULL, &offers[(*count)++]);
    return NULL;
}

static OrtStatus *factory_judge(OrtEpFactory *table, const OrtHardwareDevice *const *devices,
                                size_t count, const char *line,
                                OrtCompiledModelCompatibility *verdict) {
    *verdict = OrtCompiledModelCompatibility_EP_NOT_APPLICABLE;
    for (size_t index = 0; line && index < count; index++) { // the verdicts go from good to bad
        const gpu *gpu = factory_gpu_of((factory *)table, devices[index]);
        *verdict = MAX(*verdict, compatibility_judge(line, gpu ? gpu->architecture : 0));
    }
    return NULL;
}

// --- What it makes ---

static OrtStatus *factory_create_provider(OrtEpFactory *table,
                                          const OrtHardwareDevice *const *devices,
                                          const OrtKeyValuePairs *const *metadata, size_t count,
                                          const OrtSessionOptions *session, const OrtLogger *logger,
                                          OrtEp **provider) {
    (void)metadata;
    factory *self = (factory *)table;
    if (count != 1)
        return ort_give_status(status_create(
            BRAZEN_INVALID_ARGUMENT,
            "a session runs on one device, but was given %zu; add the provider for one", count));
    const provider_place place = {factory_gpu_of(self, devices[0]),
                                  self->no_gpu ? brazen_status_message(self->no_gpu) : ""};
    return ort_give_status(provider_create(place, &self->group, session, logger, provider));
}

static void factory_release_provider(OrtEpFactory *table, OrtEp *provider) {
    (void)table;
    provider_destroy(provider);
}

static OrtStatus *factory_create_allocator(OrtEpFactory *table, const OrtMemoryInfo *info,
                                           const OrtKeyValuePairs *options,
                                           OrtAllocator **allocator) {
    (void)options;
    const OrtMemoryDevice *device = info ? ort_ep->MemoryInfo_GetMemoryDevice(info) : NULL;
    gpu *gpu = device ? transfer_find_gpu(&((factory *)table)->transfer, device) : NULL;
    *allocator = NULL;
    if (gpu)
        *allocator =
            &(ort_memory_of(device) == BRAZEN_HOST ? &gpu->pinned : &gpu->memory)->allocator;
    return NULL;
}

static void factory_release_allocator(OrtEpFactory *table, OrtAllocator *allocator) {
    (void)table, (void)allocator;
}

static OrtStatus *factory_create_transfer(OrtEpFactory *table, OrtDataTransferImpl **created) {
    transfer *transfer = &((factory *)table)->transfer;
    *created = transfer->gpu_count ? &transfer->table : NULL;
    return NULL;
}

static bool factory_has_streams(const OrtEpFactory *table) {
    return ((const factory *)table)->transfer.gpu_count > 0;
}

static OrtStatus *factory_create_stream(OrtEpFactory *table, const OrtMemoryDevice *device,
                                        const OrtKeyValuePairs *options,
                                        OrtSyncStreamImpl **stream) {
    (void)options;
    gpu *gpu = transfer_find_gpu(&((factory *)table)->transfer, device);
    *stream = NULL;
    return gpu ? ort_give_status(stream_create(gpu, NULL, stream)) : NULL;
}

static const OrtEpFactory factory_table = {
    .ort_version_supported = ORT_OLDEST_API,
    .GetName = factory_name,
    .GetVendor = factory_vendor,
    .GetVendorId = factory_vendor_id,
    .GetVersion = factory_version,
    .GetSupportedDevices = factory_offer,
    .ValidateCompiledModelCompatibilityInfo = factory_judge,
    .CreateEp = factory_create_provider,
    .ReleaseEp = factory_release_provider,
    .CreateAllocator = factory_create_allocator,
    .ReleaseAllocator = factory_release_allocator,
    .CreateDataTransfer = factory_create_transfer,
    .IsStreamAware = factory_has_streams,
    .CreateSyncStreamForDevice = factory_create_stream,
};

// --- Entry points ---

BRAZEN_API OrtStatus *ReleaseEpFactory(OrtEpFactory *table) {
    factory *self = (factory *)table;
    for (size_t index = 0; index < self->transfer.gpu_count; index++)
        gpu_release(&self->gpus[index]);
    brazen_status_destroy(self->no_gpu);
    arena_release(&self->group.arena);
    memory_free((brazen_allocator){0}, self);
    return NULL;
}

BRAZEN_API OrtStatus *CreateEpFactories(const char *registered_name, const OrtApiBase *base,
                                        const OrtLogger *logger, OrtEpFactory **factories,
                                        size_t room, size_t *count) {
    (void)registered_name, (void)logger;
    *count = 0;
    if (!ort_start(base))
        return base->GetApi(1)->CreateStatus(
            ORT_FAIL, "brazen: this ONNX Runtime is too old; install release 1.24 or later");
    if (room == 0) return NULL;
    factory *self = memory_allocate((brazen_allocator){0}, sizeof *self);
    if (!self) return ort_give_status(status_no_memory());
    *self = (factory){factory_table};
    brazen_status *status = factory_find_gpus(self);
    if (status)
        ReleaseEpFactory(&self->table);
    else
        factories[(*count)++] = &self->table;
    return ort_give_status(status);
}
