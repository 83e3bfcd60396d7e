// A library has one namespace, so each of vs-mlrt's names is a small library of its own, which
// hands VapourSynth over to the plugin that lies beside it.
#include <VapourSynth4.h>

#include "base/os.h"

#define PLUGIN_FILE OS_LIBRARY("brazen_vapoursynth")
#define REMEDY OS_CHOICE("link to it, do not copy it", "copy it here")

static _Thread_local const VSPLUGINAPI *host;

static int VS_CC configure_as_alias(const char *identifier, const char *space, const char *name,
                                    int version, int api_version, int flags, VSPlugin *plugin) {
    (void)identifier, (void)space;
    return host->configPlugin("brazen.as." ALIAS, ALIAS, name, version, api_version, flags, plugin);
}

VS_EXTERNAL_API(void) VapourSynthPluginInit2(VSPlugin *plugin, const VSPLUGINAPI *api) {
    arena scratch = {0};
    const char *folder = os_own_folder(&scratch);
    const char *path = folder ? arena_print(&scratch, "%s/" PLUGIN_FILE, folder) : NULL;
    void *library = path ? os_open_library(path) : NULL;
    arena_release(&scratch);
    const VSInitPlugin initialize =
        library ? (VSInitPlugin)os_find_function(library, "VapourSynthPluginInit2") : NULL;
    host = api;
    const VSPLUGINAPI renaming = {api->getAPIVersion, configure_as_alias, api->registerFunction};
    if (initialize) {
        initialize(plugin, &renaming);
        return;
    }
    // An entry point cannot fail, so the namespace stays empty, and its name says why.
    configure_as_alias(NULL, NULL, PLUGIN_FILE " is not beside this file; " REMEDY, 0,
                       VAPOURSYNTH_API_VERSION, 0, plugin);
}
