// mla-compile: one kernel from flags or from an .mlir file, or a bundle from a list of specs.

#include "../common/Outputs.h"
#include "mla/Bundle/Bundle.h"
#include "mla/Bundle/Files.h"
#include "mla/Bundle/Tuning.h"
#include "mla/Compiler/Compiler.h"

#include <CLI/CLI.hpp>
#include <atomic>
#include <future>
#include <iostream>
#include <unistd.h>

using namespace mla;

namespace {

constexpr size_t maxInputBytes = 64 << 20;
constexpr const char *examples = R"(
Examples:
  mla-compile --target gfx950 --heads 16 --kv-format fp8 --emit object -o decode.co
  mla-compile --target sm_90a --page-size 64 --batch 32 --kv-len 8192 --explain
  mla-compile --kv-format mxfp4 --emit mlir -o decode.mlir
  mla-compile decode.mlir --target gfx942 --emit asm -o -
  mla-compile --specs specs.jsonl --emit bundle -o kernels.mlab

Fields of --schedule:
)";

struct Options {
  Source source;
  std::string emit = "bundle", output;
  std::vector<std::string> specFiles, tuningFiles;
  bool explain = false, listSchedules = false;
  unsigned jobs = std::max(std::thread::hardware_concurrency(), 1u);
};

template <typename Enum>
CLI::Option *addName(CLI::App &app, const char *flag, Enum &value, const char *help) {
  return app.add_option_function<std::string>(
      flag, [&value, flag](const std::string &name) { value = parseName<Enum>(name, flag); }, help);
}

void describe(CLI::App &app, Options &options) {
  KernelSpec &spec = options.source.spec;
  app.footer(examples + describeScheduleFields());
  CLI::Option *file = app.add_option("file", options.source.name, "A kernel as MLIR, at any stage");
  CLI::Option *specs =
      app.add_option("--specs", options.specFiles, "Files with one kernel spec a line, as JSON")
          ->excludes(file);
  app.add_option("--target", spec.target, "gfx950 (the default), gfx942 or sm_90a")
      ->excludes(specs);
  app.add_option("--batch", spec.batchHint, "The usual number of sequences")->excludes(specs);
  app.add_option("--kv-len", spec.lengthHint, "Their usual length")->excludes(specs);
  app.add_option("--schedule", spec.schedule, "Overrides, as name=value,...")->excludes(specs);
  app.add_option("--tuning", options.tuningFiles, "Tuning tables to take schedules from")
      ->excludes(file);
  app.add_option("--emit", options.emit, "mlir, llvm, asm, object or bundle (the default)")
      ->check(CLI::IsMember({"mlir", "llvm", "asm", "object", "bundle"}));
  app.add_option("-o", options.output, "The output file, or - for standard output");
  app.add_option("-j", options.jobs, "Kernels to compile at once")->check(CLI::Range(1, 256));
  app.add_flag("--explain", options.explain, "Print the schedule, the resources and the bound");

  for (CLI::Option *shape :
       {addName(app, "--op", spec.op,
                "decode (the default), append, merge, amax, quantize, stream"),
        app.add_option("--heads", spec.heads, "1 to 128 (default 16)"),
        app.add_option("--q-len", spec.maxQueries, "The most query tokens a sequence (default 1)"),
        addName(app, "--kv-format", spec.kvFormat,
                "bf16 (the default), f16, fp8, fp8_fnuz, mxfp4 or fp8_block"),
        app.add_option("--page-size", spec.pageSize, "1 to 256; without it, tokens are packed"),
        addName(app, "--indexing", spec.indexing, "packed, page_list, block_table or sparse"),
        app.add_option("--latent", spec.latent, "The width of V (default 512)"),
        app.add_option("--rotary", spec.rotary, "The further width of K (default 64)"),
        addName(app, "--q-dtype", spec.inputType, "bf16 (the default), f16, fp8 or fp8_fnuz"),
        addName(app, "--out-dtype", spec.outputType, "bf16, f16 (the default for an f16 Q) or f32"),
        addName(app, "--precision", spec.precision, "accurate (the default) or fast"),
        app.add_flag("!--non-causal", spec.causal, "Every query token sees every key"),
        app.add_flag("--soft-cap", spec.softCap, "Take a cap on the logits"),
        app.add_flag("--sinks", spec.sinks, "Take attention sinks"),
        app.add_flag("--static-scale", spec.staticScale, "Take a scale with a 16-bit input"),
        app.add_flag("--batch-invariant", spec.batchInvariant, "Keep each sequence in one piece"),
        app.add_flag("--list-schedules", options.listSchedules,
                     "Print the schedules worth timing")})
    shape->excludes(file)->excludes(specs);
}

std::vector<Source> readSources(const Options &options) {
  std::vector<Source> sources;
  if (options.specFiles.empty())
    sources.push_back(options.source);
  for (const std::string &path : options.specFiles) {
    std::string text = readFile(path, maxInputBytes);
    if (text.find_first_not_of(" \t\r\n") == std::string::npos)
      reject(path, " has no kernel spec; it must have one a line");
    std::istringstream lines(text);
    int number = 1;
    for (std::string line; std::getline(lines, line); ++number) {
      if (line.find_first_not_of(" \t\r") == std::string::npos)
        continue;
      try {
        KernelSpec spec = specFromJson(line);
        if (std::ranges::find(sources, spec, &Source::spec) == sources.end())
          sources.push_back({spec});
      } catch (const Error &error) {
        reject(path, ":", number, ": ", error.what());
      }
    }
  }
  TuningTable table;
  for (const std::string &path : options.tuningFiles)
    table.add(TuningTable::readFile(path));
  for (Source &source : sources)
    if (!source.name.empty())
      source.text = readFile(source.name == "-" ? "/dev/stdin" : source.name, maxInputBytes);
    else
      source.spec = table.apply(canonical(source.spec));
  return sources;
}

std::vector<Kernel> compileAll(const std::vector<Source> &sources, unsigned jobs) {
  std::vector<Kernel> kernels(sources.size());
  std::atomic<size_t> next = 0, done = 0;
  auto work = [&] {
    for (size_t i = next++; i < sources.size(); i = next++) {
      try {
        kernels[i] = compile(sources[i]);
      } catch (const Error &error) {
        next = sources.size();
        fail(error.status(), error.what(),
             sources.size() > 1 ? "\nin " + toJson(sources[i].spec) : "");
      }
      if (sources.size() > 1 && isatty(STDERR_FILENO))
        std::cerr << concat("\rcompiled ", ++done, " of ", sources.size());
    }
  };
  std::vector<std::future<void>> workers;
  while (workers.size() < std::min<size_t>(jobs, sources.size()))
    workers.push_back(std::async(std::launch::async, work));
  for (std::future<void> &worker : workers)
    worker.get();
  std::cerr << (done ? "\n" : "");
  return kernels;
}

/// Shapes often lead to one schedule, whose code is then compiled once.
std::vector<Kernel> compileShared(const std::vector<Source> &sources, unsigned jobs) {
  if (sources.size() == 1)
    return {compile(sources.front())};
  std::vector<Source> distinct;
  std::vector<KernelSpec> keys;
  std::vector<size_t> places;
  for (const Source &source : sources) {
    KernelSpec key = source.spec;
    key.schedule = scheduleFor(source.spec);
    key.batchHint = key.lengthHint = 0;
    places.push_back(std::ranges::find(keys, key) - keys.begin());
    if (places.back() == keys.size())
      keys.push_back(key), distinct.push_back(source);
  }
  std::vector<Kernel> compiled = compileAll(distinct, jobs), kernels;
  for (size_t i = 0; i < sources.size(); ++i) {
    kernels.push_back(compiled[places[i]]);
    kernels.back().spec = sources[i].spec;
  }
  return kernels;
}

/// After a spill the compiler tries other schedules. A listing must show the one that it keeps.
Source asCompiled(Source source, const std::vector<Kernel> &known) {
  try {
    if (source.spec.schedule.empty())
      source.spec.schedule = (known.empty() ? compile(source) : known.front()).schedule;
  } catch (const Error &) {
    // The listing of a kernel that does not link or assemble is what shows why.
    return source;
  }
  return source;
}

void write(const std::string &path, std::string_view contents) {
  replaceFile(path == "-" ? "/dev/stdout" : path, contents);
}

void run(const Options &options) {
  const std::string &file = options.source.name;
  std::vector<FileOption> inputs{{"the input", file == "-" ? "/dev/stdin" : file}};
  addFiles(inputs, "--specs", options.specFiles);
  addFiles(inputs, "--tuning", options.tuningFiles);
  checkOutputs({{"-o", options.output == "-" ? "/dev/stdout" : options.output}}, inputs);
  if (options.listSchedules) {
    std::string lines;
    for (const std::string &line : listSchedules(options.source.spec))
      lines += line + "\n";
    return write(options.output.empty() ? "-" : options.output, lines);
  }
  if (options.output.empty() && !options.explain)
    reject("give an output file with -o, or - for standard output");
  std::vector<Source> sources = readSources(options);
  if (sources.size() != 1 && options.emit != "bundle")
    reject("--emit ", options.emit, " takes one kernel, but there are ", sources.size());

  bool isCode = options.emit == "bundle" || options.emit == "object";
  std::vector<Kernel> kernels;
  if (isCode || options.explain)
    kernels = compileShared(sources, options.jobs);
  for (const Kernel &kernel : kernels) {
    if (options.explain)
      (options.output == "-" ? std::cerr : std::cout) << explain(kernel);
    if (!kernel.spec.variant.empty())
      std::cerr << "mla-compile: this is not the plain decode; a plan asks for it as the variant "
                << kernel.spec.variant << "\n";
    if (kernel.resources.spilledBytes > 0)
      std::cerr << "mla-compile: warning: " << kernel.resources.spilledBytes << " bytes spill in "
                << toJson(kernel.spec) << "\n";
  }
  if (options.output.empty())
    return;

  std::string result;
  if (options.emit == "bundle")
    result = writeBundle(kernels);
  else if (options.emit == "object")
    result = kernels[0].object.empty() ? kernels[0].ptx : kernels[0].object;
  else if (options.emit == "mlir")
    result = list(sources[0], Listing::Mlir);
  else
    result = list(asCompiled(sources[0], kernels),
                  options.emit == "llvm" ? Listing::Llvm : Listing::Assembly);
  write(options.output, result);
}

} // namespace

int main(int argc, char **argv) {
  CLI::App app("Compiles an MLA decode, or another of mlac's kernels, for one GPU.", "mla-compile");
  try {
    Options options;
    describe(app, options);
    app.parse(argc, argv);
    KernelSpec &spec = options.source.spec;
    if (app.count("--page-size") && !app.count("--indexing"))
      spec.indexing = Indexing::PageList;
    if (spec.inputType == ElementType::F16 && !app.count("--out-dtype"))
      spec.outputType = ElementType::F16;
    if (spec.op == KernelOp::Quantize && !app.count("--out-dtype"))
      spec.outputType = ElementType::FP8;
    // A file that names its own target keeps it.
    if (!options.source.name.empty() && !app.count("--target"))
      spec.target.clear();
    run(options);
    return 0;
  } catch (const CLI::ParseError &error) {
    return app.exit(error) == 0 ? 0 : 1;
  } catch (const std::exception &error) {
    std::cerr << "mla-compile: " << error.what() << "\n";
    return 1;
  }
}
