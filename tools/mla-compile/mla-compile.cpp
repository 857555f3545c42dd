// mla-compile: one kernel from flags or from an .mlir file, or a bundle from a list of specs.

#include "../common/SpecOptions.h"
#include "mla/Bundle/Bundle.h"
#include "mla/Bundle/Files.h"
#include "mla/Bundle/Tuning.h"
#include "mla/Compiler/Compiler.h"

#include <CLI/CLI.hpp>
#include <atomic>
#include <future>
#include <iostream>
#include <set>
#include <unistd.h>

using namespace mla;

namespace {

constexpr size_t maxInputBytes = 64 << 20;
constexpr const char *examples = R"(
Examples:
  mla-compile --target gfx950 --heads 16 --kv-format fp8 --emit object -o decode.co
  mla-compile --target sm_90a --page-size 64 --batch 32 --kv-len 8192 --explain
  mla-compile --heads 64 --kv-format v4 --indexing sparse --page-size 64 --sinks -o v4.mlab
  mla-compile --kv-format mxfp4 --emit mlir -o decode.mlir
  mla-compile decode.mlir --target gfx942 --emit asm -o -
  mla-compile --specs specs.jsonl --emit bundle -o kernels.mlab

Fields of --schedule:
)";

struct Options {
  Source source;
  std::string emit = "bundle", output;
  std::vector<std::string> specFiles, tuningFiles;
  bool explain = false, listSchedules = false, noFallback = false;
  unsigned jobs = std::max(std::thread::hardware_concurrency(), 1u);
};

void describe(CLI::App &app, Options &options, SpecOptions &fields) {
  app.footer(examples + describeScheduleFields());
  CLI::Option *file = app.add_option("file", options.source.name, "A kernel as MLIR, at any stage");
  CLI::Option *specs =
      app.add_option("--specs", options.specFiles, "Files with one kernel spec a line, as JSON")
          ->excludes(file);
  app.add_option("--tuning", options.tuningFiles, "Tuning tables to take schedules from")
      ->excludes(file);
  app.add_option("--emit", options.emit, "mlir, llvm, asm, object or bundle (the default)")
      ->check(CLI::IsMember({"mlir", "llvm", "asm", "object", "bundle"}));
  app.add_option("-o", options.output, "The output file, or - for standard output");
  app.add_option("-j", options.jobs, "Kernels to compile at once")->check(CLI::Range(1, 256));
  app.add_flag("--explain", options.explain, "Print the schedule, the resources and the bound");
  app.add_flag("--no-fallback", options.noFallback,
               "Fail if a kernel does not keep the schedule that was first chosen for it");
  app.add_flag("--list-schedules", options.listSchedules, "Print the schedules worth timing")
      ->excludes(file)
      ->excludes(specs);
  // A file says what its kernel computes, and leaves open only how.
  for (CLI::Option *option : fields.addAllBut({})) {
    option->excludes(specs)->group("The kernel");
    if (std::set<std::string>{"--target", "--batch", "--kv-len", "--schedule"}.count(
            option->get_name()) == 0)
      option->excludes(file);
  }
}

/// A kernel to compile. A tuning table's schedule is only a wish.
struct Job {
  Source source;
  bool isTuned = false;
};

Kernel compile(const Job &job) {
  if (!job.isTuned)
    return compile(job.source);
  std::string why = "it spills";
  try {
    if (Kernel kernel = compile(job.source); kernel.resources.spilledBytes == 0)
      return kernel;
  } catch (const Error &error) {
    why = error.what();
  }
  Source plain = job.source;
  plain.spec.schedule.clear();
  Kernel kernel = compile(plain);
  // The runtime asks for it by the table's schedule.
  kernel.spec = job.source.spec;
  kernel.remark = concat("fell back from a tuning table's schedule: ", why);
  return kernel;
}

std::vector<Job> readJobs(const Options &options) {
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
        KernelSpec spec = specFromList(line);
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
  std::vector<Job> jobs;
  for (Source &source : sources) {
    bool wasOpen = source.spec.schedule.empty();
    if (!source.name.empty()) {
      source.text = readFile(source.name == "-" ? "/dev/stdin" : source.name, maxInputBytes);
    } else {
      validate(source.spec);
      source.spec = table.apply(canonical(source.spec));
      // No plan asks for a batch-invariant kernel of another count.
      if (source.spec.batchInvariant)
        source.spec = roundedUp(source.spec);
    }
    jobs.push_back({source, wasOpen && !source.spec.schedule.empty()});
  }
  return jobs;
}

std::vector<Kernel> compileAll(const std::vector<Job> &sources, unsigned jobs) {
  std::vector<Kernel> kernels(sources.size());
  std::atomic<size_t> next = 0, done = 0;
  auto work = [&] {
    for (size_t i = next++; i < sources.size(); i = next++) {
      try {
        kernels[i] = compile(sources[i]);
      } catch (const Error &error) {
        next = sources.size();
        fail(error.status(), error.what(),
             sources.size() > 1 ? "\nin " + toJson(sources[i].source.spec) : "");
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
std::vector<Kernel> compileShared(const std::vector<Job> &sources, unsigned jobs) {
  if (sources.size() == 1)
    return {compile(sources.front())};
  std::vector<Job> distinct;
  std::vector<KernelSpec> keys;
  std::vector<size_t> places;
  for (const Job &source : sources) {
    KernelSpec key = source.source.spec;
    try {
      key.schedule = scheduleFor(key);
      key.batchHint = key.lengthHint = 0;
    } catch (const Error &) {
      // Compiling it will fall back, or say what is wrong.
      key = source.source.spec;
    }
    places.push_back(std::ranges::find(keys, key) - keys.begin());
    if (places.back() == keys.size())
      keys.push_back(key), distinct.push_back(source);
  }
  std::vector<Kernel> compiled = compileAll(distinct, jobs), kernels;
  for (size_t i = 0; i < sources.size(); ++i) {
    kernels.push_back(compiled[places[i]]);
    kernels.back().spec = sources[i].source.spec;
  }
  return kernels;
}

/// After a spill the compiler tries other schedules. A listing must show the one that it keeps.
Source asCompiled(const Job &job, const std::vector<Kernel> &known) {
  Source source = job.source;
  try {
    if (source.spec.schedule.empty() || job.isTuned)
      source.spec.schedule = (known.empty() ? compile(job) : known.front()).schedule;
  } catch (const Error &) {
    // The listing of a kernel that does not link or assemble is what shows why.
    return source;
  }
  return source;
}

void write(const std::string &path, std::string_view contents) {
  replaceFile(path == "-" ? "/dev/stdout" : path, contents);
}

void run(const Options &options, std::vector<FileOption> inputs) {
  const std::string &file = options.source.name;
  inputs.push_back({"the input", file == "-" ? "/dev/stdin" : file});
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
  std::vector<Job> sources = readJobs(options);
  if (sources.size() != 1 && options.emit != "bundle")
    reject("--emit ", options.emit, " takes one kernel, but there are ", sources.size());

  bool isCode = options.emit == "bundle" || options.emit == "object";
  std::vector<Kernel> kernels;
  if (isCode || options.explain || options.noFallback)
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
    if (!kernel.remark.empty())
      std::cerr << "mla-compile: remark: " << kernel.remark << "\nin " << toJson(kernel.spec)
                << "\n";
  }
  auto fellBack = [](const Kernel &kernel) { return !kernel.remark.empty(); };
  if (auto count = std::ranges::count_if(kernels, fellBack); count > 0 && options.noFallback)
    reject(count, " of ", kernels.size(), " kernels fell back, which --no-fallback forbids");
  if (options.output.empty())
    return;

  std::string result;
  if (options.emit == "bundle")
    result = writeBundle(kernels);
  else if (options.emit == "object")
    result = kernels[0].object.empty() ? kernels[0].ptx : kernels[0].object;
  else if (options.emit == "mlir")
    result = list(sources[0].source, Listing::Mlir);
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
    KernelSpec &spec = options.source.spec;
    SpecOptions fields(app, spec);
    describe(app, options, fields);
    app.parse(argc, argv);
    fields.finish();
    // A file that names its own target keeps it.
    if (!options.source.name.empty() && !app.count("--target"))
      spec.target.clear();
    run(options, fields.files());
    return 0;
  } catch (const CLI::ParseError &error) {
    return app.exit(error) == 0 ? 0 : 1;
  } catch (const std::exception &error) {
    std::cerr << "mla-compile: " << error.what() << "\n";
    return 1;
  }
}
