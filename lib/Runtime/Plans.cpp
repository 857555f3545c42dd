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
                  ",\"workspace_bytes\":", workspaceSize, ",", toJson(launcher.kernel()).substr(1));
}

namespace mla {

MergePlan::MergePlan(Context &context, const mlac_merge_desc &desc)
    : mlac_plan(context, specFor(desc, context.device().info().target), desc.flags) {
  describe(launcher.fullGrid());
}

void MergePlan::run(const mlac_merge_args &args) const {
  Operand parts("parts", args.parts, {static_cast<int32_t>(spec.inputType)});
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
  requireApart({{"out", args.out}, {"lse", args.lse}},
               {{"parts", args.parts}, {"part_lse", args.part_lse}});
  run.parts = parts.data;
  run.partCount = parts.size(0);
  run.partTokens = parts.size(1);
  run.partsStride0 = parts.stride(0);
  run.partsStride1 = parts.stride(1);
  run.partsStride2 = parts.stride(2);
  run.partLse = lse.data;
  run.partLseStride0 = lse.stride(0);
  run.partLseStride1 = lse.stride(1);
  run.partLseStride2 = lse.stride(2);
  run.workgroups = launcher.gridFor(rows);
  if (rows == 0)
    return;
  if (checked)
    beginChecks(launcher.device(), run, args.stream);
  launcher.launch(run, args.stream);
}

AppendPlan::AppendPlan(Context &context, const mlac_append_desc &desc)
    : mlac_plan(context, specFor(desc, context.device().info().target), desc.flags) {
  describe(launcher.fullGrid());
}

void AppendPlan::run(const mlac_append_args &args) const {
  KernelArguments run;
  auto type = static_cast<int32_t>(spec.inputType);
  Operand latent("latent", args.latent, {type});
  latent.hasRank(2, "[tokens, latent]").hasSize(1, spec.latent, "the plan's latent");
  run.latent = latent.hasRows(vectorAlignment).data;
  run.latentTokens = latent.size(0);
  run.latentStride = latent.stride(0);
  if (spec.rotary > 0 || isPresent(args.rotary)) {
    Operand rotary("rotary", args.rotary, {type});
    rotary.hasRank(2, "[tokens, rotary]").hasSize(0, latent.size(0), "the tokens of latent");
    run.rotary = rotary.hasSize(1, spec.rotary, "the plan's rotary").hasRows(vectorAlignment).data;
    run.rotaryStride = rotary.stride(0);
  }
  run.slots = vectorOperand("slots", args.slots, MLAC_I32, "[tokens]")
                  .hasSize(0, latent.size(0), "the tokens of latent")
                  .data;
  bindCache(spec, args.kv, args.kv_scale, run);
  requireApart({{"kv", args.kv}, {"kv_scale", args.kv_scale}},
               {{"latent", args.latent}, {"rotary", args.rotary}, {"slots", args.slots}});
  run.workgroups = launcher.gridFor(run.latentTokens);
  if (run.latentTokens == 0)
    return;
  if (run.kvPages == 0)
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
  Operand input("input", args.input, {static_cast<int32_t>(spec.inputType)}, /*huge=*/true);
  Operand output("output", args.output, {static_cast<int32_t>(spec.outputType), MLAC_U8},
                 /*huge=*/true);
  for (const Operand *each : {&input, &output})
    if (reinterpret_cast<uintptr_t>(each->isDense().data) % vectorAlignment != 0)
      reject(each->name, ".data is ", each->data, "; it must be a multiple of ", vectorAlignment);
  if (output.elements != input.elements)
    reject("output has ", output.elements, " elements; it must have input's ", input.elements);
  checkWorkspace(args.workspace, args.workspace_size, workspaceSize);

  KernelArguments run;
  run.input = input.data;
  run.inputSize = input.elements;
  run.output = output.data;
  run.scale = scalarOperand("scale", args.scale);
  run.maxima = amax ? args.workspace : nullptr;
  requireApart(
      {{"output", args.output}, {"scale", args.scale}, {"workspace", run.maxima, workspaceSize}},
      {{"input", args.input}});
  if (input.elements == 0 && amax)
    reject("input is empty, so it has no largest value to set the scale by");
  if (input.elements == 0)
    return;
  if (checked) {
    beginChecks(launcher.device(), run, args.stream);
    if (!amax)
      checkScale(launcher.device(), "scale", run.scale, /*divides=*/true);
  }
  if (amax) {
    run.workgroups = run.maximaSize = amax->gridFor(input.elements);
    amax->launch(run, args.stream);
  }
  run.workgroups = launcher.gridFor(input.elements);
  launcher.launch(run, args.stream);
}

} // namespace mla
