"""Making a function callable from C, whose pointers may have 32 bits."""

from ferrule.codegen.function import Function


def c_function(name: str, f: Function, has_result: bool) -> list[str]:
    """`f`, and a function that C can call it by: one that takes pointers, and gives int or void."""
    inner, text = f.finish()
    numbers = range(len(f.parameters))
    lines = [
        f"declare i64 @{inner}({', '.join('i64' for _ in numbers)})",
        f"define {'i32' if has_result else 'void'} @{name}"
        f"({', '.join(f'ptr %p{i}' for i in numbers)}) nounwind {{",
        *(f"  %a{i} = ptrtoint ptr %p{i} to i64" for i in numbers),
        f"  %wide = call i64 @{inner}({', '.join(f'i64 %a{i}' for i in numbers)})",
        "  %status = trunc i64 %wide to i32",
        "  ret i32 %status" if has_result else "  ret void",
        "}",
    ]
    return [text, "\n".join(lines)]
