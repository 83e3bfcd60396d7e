// Compiles a model ahead of time with brazen's provider, and runs the result as a shipped
// application would: without the original model. docs/onnxruntime.md says how to build it.
//
//   onnxruntime_context PLUGIN compile MODEL CONTEXT [OPTION=VALUE...]
//   onnxruntime_context PLUGIN run CONTEXT
#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <cstring>
#include <iostream>
#include <numeric>
#include <stdexcept>
#include <string>
#include <unordered_map>
#include <vector>

namespace {

const char provider[] = "BrazenExecutionProvider";
using Options = std::unordered_map<std::string, std::string>;

// The first GPU, or the CPU on a machine that has none.
Ort::ConstEpDevice find_device(const Ort::Env &environment) {
    for (const Ort::ConstEpDevice &device : environment.GetEpDevices())
        if (std::strcmp(device.EpName(), provider) == 0) return device;
    throw std::runtime_error("the plugin offers no device");
}

Ort::SessionOptions use_brazen(Ort::Env &environment, const Options &options) {
    Ort::SessionOptions session;
    session.AppendExecutionProvider_V2(environment, {find_device(environment)}, options);
    return session;
}

// Writes the context model, and beside it NAME_brazen.bin, which has the weights and the kernels.
void compile(Ort::Env &environment, const char *model, const char *context,
             const Options &options) {
    Ort::ModelCompilationOptions compilation(environment, use_brazen(environment, options));
    compilation.SetInputModelPath(model);
    compilation.SetOutputModelPath(context);
    compilation.SetEpContextEmbedMode(false);
    Ort::ThrowOnError(Ort::CompileModel(environment, compilation).release());
}

// An installer can ask this, to decide whether to compile again on the user's machine.
const char *judge(const Ort::Env &environment, const char *context) {
    Ort::AllocatorWithDefaultOptions allocator;
    const auto line = Ort::GetCompatibilityInfoFromModelAllocated(context, provider, allocator);
    if (!line) return "is not brazen's";
    switch (Ort::GetModelCompatibilityForEpDevices({find_device(environment)}, line.get())) {
    case OrtCompiledModelCompatibility_EP_SUPPORTED_OPTIMAL: return "is ready for this device";
    case OrtCompiledModelCompatibility_EP_SUPPORTED_PREFER_RECOMPILATION:
        return "runs here, but first compiles its kernels";
    default: return "needs a newer brazen";
    }
}

// Feeds ones to a model with one float input, whose free extents it takes as 1.
void run(Ort::Env &environment, const char *context) {
    std::cout << context << ' ' << judge(environment, context) << '\n';
    Ort::Session session(environment, context, use_brazen(environment, {}));
    std::vector<int64_t> shape = session.GetInputTypeInfo(0).GetTensorTypeAndShapeInfo().GetShape();
    std::replace(shape.begin(), shape.end(), int64_t{-1}, int64_t{1});
    Ort::Value input = Ort::Value::CreateTensor<float>(Ort::AllocatorWithDefaultOptions(),
                                                       shape.data(), shape.size());
    std::fill_n(input.GetTensorMutableData<float>(),
                input.GetTensorTypeAndShapeInfo().GetElementCount(), 1.0f);

    const std::string input_name = session.GetInputNames().at(0);
    const std::string output_name = session.GetOutputNames().at(0);
    const char *inputs[] = {input_name.c_str()}, *outputs[] = {output_name.c_str()};
    const auto results = session.Run(Ort::RunOptions(), inputs, &input, 1, outputs, 1);
    const float *values = results[0].GetTensorData<float>();
    const size_t count = results[0].GetTensorTypeAndShapeInfo().GetElementCount();
    std::cout << output_name << " sums to " << std::accumulate(values, values + count, 0.0) << '\n';
}

Options parse_options(char **words) {
    Options options;
    for (; *words; words++) {
        const char *equals = std::strchr(*words, '=');
        if (!equals) throw std::runtime_error(std::string(*words) + " is not OPTION=VALUE");
        options[std::string(*words, equals - *words)] = equals + 1;
    }
    return options;
}

} // namespace

int main(int count, char **words) try {
    const bool compiles = count >= 5 && std::strcmp(words[2], "compile") == 0;
    if (!compiles && (count != 4 || std::strcmp(words[2], "run") != 0))
        throw std::runtime_error("usage: onnxruntime_context PLUGIN compile MODEL CONTEXT "
                                 "[OPTION=VALUE...] | PLUGIN run CONTEXT");
    Ort::Env environment;
    environment.RegisterExecutionProviderLibrary("brazen", words[1]);
    if (compiles)
        compile(environment, words[3], words[4], parse_options(words + 5));
    else
        run(environment, words[3]);
    return 0;
} catch (const std::exception &error) {
    std::cerr << error.what() << '\n';
    return 1;
}
