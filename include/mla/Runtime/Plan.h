// The plans behind the C API. Each checks a run's tensors against its spec and launches.

#ifndef MLA_RUNTIME_PLAN_H
#define MLA_RUNTIME_PLAN_H

#include "mla/Runtime/Launcher.h"

/// What all kinds of plan share.
struct mlac_plan {
  mlac_plan(mla::Context &context, const mla::KernelSpec &wanted, uint32_t flags);
  virtual ~mlac_plan() = default;

  /// As the caller asked for it. The launcher's kernel may have other hints, or more queries.
  const mla::KernelSpec spec;
  const mla::Launcher launcher;
  const bool checked;
  size_t workspaceSize = 0;
  std::string description;

protected:
  void describe(int workgroups);
  /// Refuses a scale that came as a value, if the kernel is too old to take one.
  void checkScaleValue(const char *name, const mla::KernelArguments &arguments,
                       void *const &pointer, const float &value) const;
};

namespace mla {

/// Lowers `full` by at most 7% to a multiple or a divisor of the batch, so that shares of equal
/// sequences end where sequences do. One sequence gets a power of two, which fills the steps of
/// its merge. Keeps `full` if there is no such number.
int evenGrid(int full, int64_t batch);

/// The canonical spec of a plan. Hints go to the nearest power of two, so that a batch that changes
/// by one does not compile again.
KernelSpec specFor(const mlac_decode_desc &desc, const std::string &target);

class DecodePlan : public mlac_plan {
public:
  static constexpr const char *maker = "mlac_plan_decode";
  DecodePlan(Context &context, const mlac_decode_desc &desc);
  void run(const mlac_decode_args &args) const;
  /// Checks the tensors and gives what `run` passes to the kernel.
  KernelArguments bind(const mlac_decode_args &args) const;

private:
  void bindQuery(const mlac_decode_args &args, KernelArguments &arguments) const;
  void bindCaches(const mlac_decode_args &args, KernelArguments &arguments) const;
  void bindSequences(const mlac_decode_args &args, KernelArguments &arguments) const;
  void bindQueryCounts(const mlac_decode_args &args, KernelArguments &arguments) const;
  void bindMasks(const mlac_decode_args &args, KernelArguments &arguments) const;
  int gridFor(int queries, int64_t batch) const;

  CacheShape cache, extraCache;
  bool ragged;
  int fixedGrid;       ///< 0 if it follows the batch.
  size_t counterBytes; ///< At the end of the workspace.
  Handle zeros;        ///< What stands in for an empty tensor.
};

class MergePlan : public mlac_plan {
public:
  static constexpr const char *maker = "mlac_plan_merge";
  MergePlan(Context &context, const mlac_merge_desc &desc);
  void run(const mlac_merge_args &args) const;
};

class AppendPlan : public mlac_plan {
public:
  static constexpr const char *maker = "mlac_plan_append";
  AppendPlan(Context &context, const mlac_append_desc &desc);
  void run(const mlac_append_args &args) const;

private:
  CacheShape cache;
};

class QuantizePlan : public mlac_plan {
public:
  static constexpr const char *maker = "mlac_plan_quantize";
  QuantizePlan(Context &context, const mlac_quantize_desc &desc);
  void run(const mlac_quantize_args &args) const;

private:
  std::optional<Launcher> amax; ///< For a dynamic scale.
};

} // namespace mla

#endif // MLA_RUNTIME_PLAN_H
