// A convolution plus a bias for each row of the image, in raw backend calls. Every call succeeds,
// and the numbers look plausible. But cuDNN reads the bias as if it had one value for each pixel.

#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <cudnn.h>

#include <cstdio>
#include <cstdlib>
#include <memory>
#include <random>
#include <vector>

namespace {

void check(int status) {  // success is 0 in both libraries
  if (status == 0) return;
  std::printf("a call returned %d\n", status);
  std::exit(1);
}

using Numbers = std::vector<int64_t>;

class Descriptor {
 public:
  explicit Descriptor(cudnnBackendDescriptorType_t type) {
    cudnnBackendDescriptor_t created = nullptr;
    check(cudnnBackendCreateDescriptor(type, &created));
    raw_.reset(created, cudnnBackendDestroyDescriptor);
  }

  template <class Value>
  Descriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                  const std::vector<Value>& values) {
    check(cudnnBackendSetAttribute(raw(), name, type, int64_t(values.size()), values.data()));
    return *this;
  }

  Descriptor& set(cudnnBackendAttributeName_t name, const Numbers& numbers) {
    return set(name, CUDNN_TYPE_INT64, numbers);
  }

  Descriptor& link(cudnnBackendAttributeName_t name, const Descriptor& other) {
    return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, std::vector{other.raw()});
  }

  Descriptor finalized() {
    check(cudnnBackendFinalize(raw()));
    return *this;
  }

  cudnnBackendDescriptor_t raw() const { return raw_.get(); }

 private:
  std::shared_ptr<void> raw_;
};

Descriptor nhwcTensor(char uid, const Numbers& dims, bool isVirtual = false) {
  const int64_t row = dims[3] * dims[1];
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, {uid})
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE,
           std::vector{isVirtual ? CUDNN_DATA_FLOAT : CUDNN_DATA_HALF})
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, dims)
      .set(CUDNN_ATTR_TENSOR_STRIDES, {dims[2] * row, 1, row, dims[1]})
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, {16})
      .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, std::vector{char(isVirtual)})
      .finalized();
}

Descriptor convolution(const Descriptor& x, const Descriptor& w, const Descriptor& y) {
  const Descriptor math = Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
                              .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE,
                                   std::vector{CUDNN_DATA_FLOAT})
                              .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE,
                                   std::vector{CUDNN_CROSS_CORRELATION})
                              .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, {2})
                              .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, {1, 1})
                              .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, {1, 1})
                              .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, {1, 1})
                              .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, {1, 1})
                              .finalized();
  return Descriptor(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR)
      .link(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, math)
      .link(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, x)
      .link(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, w)
      .link(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, y)
      .finalized();
}

Descriptor addition(const Descriptor& x, const Descriptor& b, const Descriptor& y) {
  const Descriptor math =
      Descriptor(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
          .set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE,
               std::vector{CUDNN_POINTWISE_ADD})
          .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, std::vector{CUDNN_DATA_FLOAT})
          .finalized();
  return Descriptor(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR)
      .link(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, math)
      .link(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, x)
      .link(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, b)
      .link(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, y)
      .finalized();
}

Descriptor firstPlan(cudnnHandle_t handle, const Descriptor& graph) {
  const Descriptor heuristics =
      Descriptor(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
          .link(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
          .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, std::vector{CUDNN_HEUR_MODE_A})
          .finalized();
  const Descriptor config(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
  cudnnBackendDescriptor_t first = config.raw();
  int64_t count = 0;
  check(cudnnBackendGetAttribute(heuristics.raw(), CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                 CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &count, &first));
  return Descriptor(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
      .set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, std::vector{handle})
      .link(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, config)
      .finalized();
}

// Far more than any tensor here needs, as a pool's memory is. So the misreading does not fault.
std::shared_ptr<void> randomMemory() {
  static std::mt19937 generator;
  std::vector<__half> values(1 << 20);
  for (__half& value : values) value = std::uniform_real_distribution<float>(-1, 1)(generator);
  void* memory = nullptr;
  check(cudaMalloc(&memory, values.size() * sizeof(__half)));
  check(cudaMemcpy(memory, values.data(), values.size() * sizeof(__half), cudaMemcpyDefault));
  return {memory, cudaFree};
}

}  // namespace

int main() {
  cudnnHandle_t handle = nullptr;
  check(cudnnCreate(&handle));
  const std::shared_ptr<cudnnContext> owner(handle, cudnnDestroy);

  const Numbers image = {2, 32, 16, 16};
  const Descriptor x = nhwcTensor('x', image), w = nhwcTensor('w', {32, 32, 3, 3});
  const Descriptor sum = nhwcTensor('s', image, true), y = nhwcTensor('y', image);
  const Descriptor bias = nhwcTensor('b', {1, 1, 16, 1});
  const Descriptor convolve = convolution(x, w, sum), add = addition(sum, bias, y);
  const Descriptor graph =
      Descriptor(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
          .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, std::vector{handle})
          .set(CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR,
               std::vector{convolve.raw(), add.raw()})
          .finalized();
  const Descriptor plan = firstPlan(handle, graph);

  const auto xData = randomMemory(), wData = randomMemory(), bData = randomMemory();
  const auto yData = randomMemory(), workspace = randomMemory();
  const Descriptor pack =
      Descriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
          .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, {'x', 'w', 'b', 'y'})
          .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR,
               std::vector{xData.get(), wData.get(), bData.get(), yData.get()})
          .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, std::vector{workspace.get()})
          .finalized();
  check(cudnnBackendExecute(handle, plan.raw(), pack.raw()));
  check(cudaDeviceSynchronize());
  std::puts("every call succeeded");
}
