# Prints a page's sh blocks. Saves each other block whose first line is "# NAME" under that name.
/^```/ { kind = kind == "" ? substr($0, 4) "." : ""; first = 1; file = ""; next }
kind == "sh." { print; next }
kind != "" && first && /^# [a-z]+\.[a-z]+$/ { file = $2 }
{ first = 0 }
file != "" { print > file }
