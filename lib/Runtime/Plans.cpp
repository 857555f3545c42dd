// What all plans share, and the plans of the small operations around a decode.

#include "Checked.h"
#include "Descriptions.h"
#include "Operand.h"
#include "Overlap.h"
#include "mla/Runtime/Plan.h"

#include <climits>

mlac_plan::mlac_plan(mla::Context &context, const mla::KernelSpec &wanted, uint32_t flags)
    : spec(wanted), launcher(context, spec, flags & MLAC_RAGGED_QUERIES),
      checked(flags & MLAC_CHECKED) {}

void mlac_plan::describe(int workgroups) {
  description =
      mla::concat("{\"origin\":\"", launcher.origin(), "\",\"workgroups\":", workgroups,
                  ",\"row_blocks\":", launcher.rowBlocks(spec.maxQueries),
                  ",\"workspace_bytes\":", workspaceSize, ",", toJson(launcher.kernel()).substr(1));
}

void mlac_plan::checkScaleValue(const char *name, const mla::KernelArguments &arguments,
                                void *const &pointer, const float &value) const {
  if (value != 0 && launcher.takes(arguments, &pointer) && !launcher.takes(arguments, &value))
    mla::reject(name, " is a value, but this kernel is of version 1 and needs a tensor");
}

namespace mla {

MergePlan::MergePlan(Context &context, const mlac_merge_desc &desc)
    : mlac_plan(context, specFor(desc, context.device().info().target), desc.flags) {
  describe(launcher.fullGrid());
}

void MergePlan::run(const mlac_merge_args &args) const {
  Operand parts("parts", args.parts, {dtypeOf(spec.inputType)});
  parts.hasRank(4, "[parts, tokens, heads, latent]").hasAtLeast(0, 1, "one part");
  parts.hasSize(2, spec.heads, "the plan's heads").hasSize(3, spec.latent, "the plan's latent");
  parts.hasRows(vectorAlignment);
  Operand lse("part_lse", args.part_lse, {MLAC_F32});
  lse.hasRank(3, "[parts, tokens, heads]");
  for (int axis = 0; axis < 3; ++axis)
    lse.hasSize(axis, parts.size(axis), "as in parts");
  int64_t rows = parts.size(1) * spec.heads;
  if (rows > INT_MAX)
    reject("parts has ", rows, " rows of tokens and heads; the limit is ", INT_MAX);

  KernelArguments run;
  bindOutputs(spec, args.out, args.lse, parts.size(1), run);
  requireApart({{"out", args.out}, {"lse", args.lse}}, args);
  parts.bindTo(run.parts);
  lse.bindTo(run.partLse);
  run.workgroups = launcher.gridFor(rows);
  if (rows == 0)
    return;
  if (checked)
    beginChecks(launcher.device(), run, args.stream);
  launcher.launch(run, args.stream);
}

AppendPlan::AppendPlan(Context &context, const mlac_append_desc &desc)
    : mlac_plan(context, specFor(desc, context.device().info().target), desc.flags),
      cache(CacheShape::of(spec)) {
  describe(launcher.fullGrid());
}

void AppendPlan::run(const mlac_append_args &args) const {
  checkReserved(args.reserved);
  KernelArguments run;
  Operand latent("latent", args.latent, {dtypeOf(spec.inputType)});
  latent.withoutUnitAxes(2).hasRank(2, "[tokens, latent]");
  latent.hasSize(1, spec.latent, "the plan's latent").hasRows(vectorAlignment).bindTo(run.latent);
  int64_t tokens = latent.size(0);
  if (spec.rotary > 0 || isPresent(args.rotary)) {
    Operand rotary("rotary", args.rotary, {dtypeOf(spec.inputType)});
    rotary.withoutUnitAxes(2).hasRank(2, "[tokens, rotary]");
    rotary.hasSize(0, tokens, "the tokens of latent").hasSize(1, spec.rotary, "the plan's rotary");
    if (spec.rotary > 0)
      rotary.hasRows(vectorAlignment).bindTo(run.rotary);
  }
  Operand slots = indexOperand(spec, "slots", args.slots, run.slots.wide, 1);
  slots.withoutUnitAxes(1).hasRank(1, "[tokens]").hasSize(0, tokens, "the tokens of latent");
  slots.isDense().bindTo(run.slots);
  bindCache(cache, {"kv", "kv_scale", args.kv, args.kv_scale, args.kv_scale_value}, run.kv);
  checkScaleValue("kv_scale", run, run.kv.scale, run.kv.scaleValue);
  requireApart({{"kv", args.kv}, {"kv_scale", args.kv_scale}}, args);
  run.workgroups = launcher.gridFor(tokens);
  if (tokens == 0)
    return;
  if (run.kv.pages == 0)
    reject("kv has no slots to append to");
  if (checked) {
    beginChecks(launcher.device(), run, args.stream);
    checkAppendContents(launcher.device(), spec, run);
  }
  launcher.launch(run, args.stream);
}

QuantizePlan::QuantizePlan(Context &context, const mlac_quantize_desc &desc)
    : mlac_plan(context, specFor(desc, context.device().info().target), desc.flags) {
  if (!spec.staticScale) {
    KernelSpec first = spec;
    first.op = KernelOp::Amax;
    amax.emplace(context, canonical(first));
    workspaceSize = amax->fullGrid() * sizeof(float);
  }
  describe(launcher.fullGrid());
}

void QuantizePlan::run(const mlac_quantize_args &args) const {
  checkReserved(args.reserved);
  Operand input("input", args.input, {dtypeOf(spec.inputType)}, /*huge=*/true);
  Operand output("output", args.output, {dtypeOf(spec.outputType), MLAC_U8},
                 /*huge=*/true);
  for (const Operand *each : {&input, &output})
    if (reinterpret_cast<uintptr_t>(each->isDense().data) % vectorAlignment != 0)
      reject(each->name, ".data is ", each->data, "; it must be a multiple of ", vectorAlignment);
  if (output.elements != input.elements)
    reject("output has ", output.elements, " elements; it must have input's ", input.elements);
  checkWorkspace(args.workspace, args.workspace_size, workspaceSize);

  KernelArguments run;
  run.input.data = input.data;
  run.input.size0 = input.elements;
  run.output.data = output.data;
  requireAbsent(amax && args.scale_value != 0, "scale_value", "MLAC_STATIC_SCALE");
  bindScale("scale", args.scale, args.scale_value, run.scale.data, run.scale.value);
  checkScaleValue("scale", run, run.scale.data, run.scale.value);
  run.maxima.data = amax ? args.workspace : nullptr;
  requireApart({{"output", args.output},
                {"scale", args.scale},
                {"workspace", run.maxima.data, workspaceSize}},
               args);
  if (input.elements == 0 && amax)
    reject("input is empty, so it has no largest value to set the scale by");
  if (input.elements == 0)
    return;
  if (checked) {
    beginChecks(launcher.device(), run, args.stream);
    if (!amax)
      checkScale(launcher.device(), "scale", run.scale.data, /*divides=*/true);
  }
  if (amax) {
    run.workgroups = run.maxima.size0 = amax->gridFor(input.elements);
    amax->launch(run, args.stream);
  }
  run.workgroups = launcher.gridFor(input.elements);
  launcher.launch(run, args.stream);
}

} // namespace mla
