// Lesson 00: which cuDNN is really running, and whether all of it works.
//
// A GPU machine often has two cuDNNs, and a program built against one loads the other, or parts of
// both, without complaint. This lesson asks the running process, not the package manager.
//
// It ends with two small graphs as a smoke test. Skim that part: lessons 01 to 05 explain it.

#include <link.h>

#include "../../common/cudnn/convolution.h"
#include "../../common/cudnn/pointwise.h"
#include "../../common/reference/convolution.h"
#include "../../common/run/dump_attributes.h"
#include "../../common/run/steps.h"
#include "saved_profile.h"

using namespace course;

namespace {

// The real files, with links followed, of the loaded libraries whose names start with `stem`.
std::vector<fs::path> loadedFiles(const std::string& stem) {
  std::vector<fs::path> all;
  const auto collect = [](dl_phdr_info* library, size_t, void* list) {
    static_cast<std::vector<fs::path>*>(list)->emplace_back(library->dlpi_name);
    return 0;
  };
  dl_iterate_phdr(collect, &all);
  std::vector<fs::path> files;
  for (const fs::path& path : all) {
    if (path.filename().string().starts_with(stem)) files.push_back(fs::canonical(path));
  }
  return files;
}

void printFile(const std::string& name, const fs::path& file) {
  std::printf("%-39s %s\n", name.c_str(), file.c_str());
}

[[noreturn]] void diagnose(const std::string& problem, const std::string& cause,
                           const std::string& cure) {
  std::printf("cause: %s\ncure:  %s\n", cause.c_str(), cure.c_str());
  throw std::runtime_error(problem);
}

// libcudnn.so.9 only dispatches. The work is in sub-libraries, each found by a search of its own.
// Releases add new ones, so the list comes from the dispatcher's folder.
fs::path checkSubLibraries() {
  fs::path dispatcher = loadedFiles("libcudnn.so").at(0);
  printFile("libcudnn.so.9", dispatcher);
  for (const std::string& name : subLibraryNames()) {
    if (!dlopen(name.c_str(), RTLD_LAZY)) {
      diagnose("missing sub-library " + name, dlerror(),
               "reinstall cuDNN whole, or name a whole install with CUDNN_HOME");
    }
    for (const fs::path& file : loadedFiles(name)) {
      printFile(name, file);
      if (file.parent_path() == dispatcher.parent_path()) continue;
      diagnose("a mix of installs: " + name + " is from another cuDNN than libcudnn.so.9",
               dispatcher.parent_path().string() + " lacks this part, or LD_PRELOAD names another",
               "unset LD_PRELOAD, and reinstall that cuDNN or name another with CUDNN_HOME");
    }
  }
  return dispatcher;
}

// The header fixes the enum values at compile time; the library decides what they mean at run time.
void checkVersions() {
  const size_t compiled = CUDNN_VERSION;  // major·10000 + minor·100 + patch
  const size_t running = cudnnGetVersion();
  std::printf("cuDNN: CUDNN_VERSION %zu, cudnnGetVersion() %zu\n", compiled, running);
  if (compiled != running) {
    diagnose(formatted("version mismatch: compiled for cuDNN %zu, running %zu", compiled, running),
             "cudnn.h and libcudnn.so.9 are from two installs, or one has changed since the build",
             "point CUDNN_HOME at one install's include/ and lib/, unset LD_PRELOAD, and rebuild");
  }
  std::puts("cuDNN: versions agree");
}

void printCuda() {
  const auto dotted = [](size_t version) {
    return formatted("%zu.%zu", version / 1000, version % 1000 / 10);
  };
  int driver = 0;
  const bool hasDriver = cudaDriverGetVersion(&driver) == cudaSuccess && driver > 0;
  std::printf("driver: %s\n", hasDriver ? ("for CUDA up to " + dotted(driver)).c_str() : "none");
  std::printf("CUDA: this program is built with %s, cuDNN with %s\n",
              dotted(CUDART_VERSION).c_str(), dotted(cudnnGetCudartVersion()).c_str());
}

// PyTorch brings a cuDNN of its own. Timings compare fairly only if both sides use the same one.
void printPyTorchCopy(const fs::path& ours) {
  const char* theirs = std::getenv("COURSE_PYTORCH_CUDNN");  // set by `make run`
  if (!theirs) {
    std::puts("PyTorch's cuDNN: not looked for; `make 00` does that");
  } else if (!fs::exists(theirs)) {
    std::puts("PyTorch's cuDNN: this PyTorch has no copy of its own");
  } else {
    std::printf("PyTorch's cuDNN: %s (%s)\n", theirs,
                fs::equivalent(theirs, ours) ? "the same file" : "another copy");
  }
}

// Asks cuDNN to describe the GPU, in the form that --gpu reads on a machine without one.
void saveProfile(const Target& target, const fs::path& path) {
  if (!target.handle()) throw Invalid("--save-profile needs a GPU to describe, and no --gpu");
  Descriptor properties(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR);
  properties.set(CUDNN_ATTR_DEVICEPROP_HANDLE, target.handle());
  properties.finalize();
  const auto name = CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION;
  const std::vector<char> text =
      properties.get<char>(name, properties.count(name, CUDNN_TYPE_CHAR));
  writeProfile(path, {text.begin(), std::ranges::find(text, '\0')});
  std::printf("saved this GPU's profile: use it with --gpu %s\n", path.c_str());
}

// Precompiled engines ship as machine code. Runtime-compiled ones are generated for the graph and
// compiled by NVRTC, so a broken NVRTC goes unnoticed until the first fusion.
enum class Engines { kPrecompiled, kRuntimeCompiled };

Plan planWith(Engines engines, const Target& target, const Descriptor& graph) {
  const auto runtimeCompiled = [](const EngineConfig& config) {
    return config.has(CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION);
  };
  if (engines == Engines::kPrecompiled)
    return firstPlan(target, graph, std::not_fn(runtimeCompiled));
  try {
    return firstPlan(target, graph, runtimeCompiled);
  } catch (const NoEngine& refusal) {
    const std::string reason = shortened(oneLine(refusal.what()), 400);
    diagnose("no runtime-compiled engine works",
             "they need NVRTC and a libcuda.so.1. cuDNN says: " + reason,
             formatted("put libnvrtc.so.%zu and its builtins on LD_LIBRARY_PATH",
                       cudnnGetCudartVersion() / 1000));
  }
}

// A convolution for the precompiled engines, and the same with a ReLU for the others.
void smokeTest(Lesson& lesson, Engines engines) {
  const Target& target = lesson.target();
  const bool fused = engines == Engines::kRuntimeCompiled;
  const char* name = fused ? "runtime-compiled" : "precompiled";
  const ConvolutionShape shape = {.x = {2, 32, 16, 16}, .w = {32, 32, 3, 3}, .prePad = {1, 1}};
  const cudnnDataType_t half = CUDNN_DATA_HALF;

  // 1. Tensors.
  const DeviceTensor x = lesson.input("x", half, nhwc(shape.x), uniform(shape.x, kInputSeed));
  const DeviceTensor w = lesson.input("w", half, nhwc(shape.w), uniform(shape.w, kWeightSeed));
  const DeviceTensor y = lesson.output("y", half, nhwc(shape.y()));
  Step step(name);
  const Descriptor xTensor = step.reads('x', x);
  const Descriptor wTensor = step.reads('w', w);
  const Descriptor yTensor = step.writes('y', y);
  const Descriptor sum = fused ? step.edge('s', y.layout()) : yTensor;

  // 2. Operations.
  step.add(convolutionForward(convolutionMath(shape), xTensor, wTensor, sum));
  if (fused) step.add(pointwise(CUDNN_POINTWISE_RELU_FWD, sum, yTensor));

  // 3. The heuristics rank the engines. The best one of the wanted kind gives the plan.
  const Plan plan = planWith(engines, target, step.graph(target));
  std::printf("%s: convolution%s, engine %ld\n", name, fused ? " + ReLU" : "",
              plan.config.engineIndex);
  if (fused) {
    for (const fs::path& file : loadedFiles("libnvrtc")) printFile(file.filename(), file);
  }

  // 4. The plan's workspace, and the variant pack.
  step.bind(target, plan);

  // 5. Execute.
  run(lesson, step);

  // 6. Check.
  const Expected sums =
      withinBound(convolutionReference(shape, x.read(), w.read()), half, step.notes());
  const Checked checked = lesson.check(name, y, fused ? relu(sums) : sums);

  // 7. Dump.
  lesson.dump(fused ? "convolution_bias_relu" : "convolution", attributesOf(shape),
              {{"x", x.read()}, {"w", w.read()}}, {{"y", checked}});
}

void walk(Lesson& lesson, const std::string& profilePath) {
  const fs::path dispatcher = checkSubLibraries();  // first: any cuDNN call needs them
  checkVersions();
  printCuda();
  printPyTorchCopy(dispatcher);

  if (!profilePath.empty()) saveProfile(lesson.target(), profilePath);
  smokeTest(lesson, Engines::kPrecompiled);
  smokeTest(lesson, Engines::kRuntimeCompiled);
}

std::string readFlags(Flags& flags) {
  return flags.text("save-profile", "", "write this GPU's profile to a file, for --gpu");
}

}  // namespace

int main(int argc, char** argv) { return runLesson("00-install", argc, argv, readFlags, walk); }
