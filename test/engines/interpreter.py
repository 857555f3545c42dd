"""What the engines' kernels need and Triton's interpreter lacks."""

import functools
import inspect

from triton.runtime import interpreter


@functools.cache
def complete():
    def constexprs(kernel):
        parameters = inspect.signature(kernel.fn).parameters.values()
        return [index for index, each in enumerate(parameters) if "constexpr" in str(each.annotation)]

    interpreter.InterpretedFunction.constexprs = property(constexprs)

    patch_tensor = interpreter._patch_lang_tensor

    def with_scalar_bounds(tensor, scope):
        """NumPy 2.4 no longer takes an array of one value for an integer, as in a loop's bound."""
        patch_tensor(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    interpreter._patch_lang_tensor = with_scalar_bounds
