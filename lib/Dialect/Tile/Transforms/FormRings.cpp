// Lets the fetches of each loop run ahead of it. Pipeliner.h says how.

#include "Pipeliner.h"
#include "mla/Passes.h"

using namespace mlir;
using namespace mla::tile;

namespace mla {
#define GEN_PASS_DEF_FORMRINGS
#include "mla/Passes.h.inc"

namespace {

struct FormRings : impl::FormRingsBase<FormRings> {
  void runOnOperation() override {
    if (failed(requireTarget(getOperation())))
      return signalPassFailure();
    while (true) {
      FetchOp fetch;
      getOperation().walk([&](FetchOp each) { fetch = fetch ? fetch : each; });
      if (!fetch)
        return;
      auto loop = dyn_cast<scf::ForOp>(fetch->getParentOp());
      if (!loop)
        fetch.emitOpError("must stand directly in an scf.for");
      if (!loop || failed(fetch.getStaged() ? formStagedRings(loop) : formCopyRings(loop)))
        return signalPassFailure();
    }
  }
};

} // namespace
} // namespace mla
