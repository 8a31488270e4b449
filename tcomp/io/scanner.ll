; Lines of indices and values, read in one pass without the GIL. It reports no faults: it declines the whole text,
; and Python reads that again to find the line.

declare double @strtod(ptr, ptr)
declare double @llvm.fabs.f64(double)

; Go on reading digits into `number`. Gives the number, which may have wrapped, and the first byte that is no digit.
define internal { i64, ptr } @digits(ptr %start, i64 %before) alwaysinline nounwind {
entry:
  br label %look
look:
  %at = phi ptr [ %start, %entry ], [ %at.next, %take ]
  %number = phi i64 [ %before, %entry ], [ %number.next, %take ]
  %byte = load i8, ptr %at
  %wide = zext i8 %byte to i64
  %digit = sub i64 %wide, 48
  %is.digit = icmp ult i64 %digit, 10
  br i1 %is.digit, label %take, label %done
take:
  %tens = mul i64 %number, 10
  %number.next = add i64 %tens, %digit
  %at.next = getelementptr i8, ptr %at, i64 1
  br label %look
done:
  %half = insertvalue { i64, ptr } poison, i64 %number, 0
  %both = insertvalue { i64, ptr } %half, ptr %at, 1
  ret { i64, ptr } %both
}

; Whether a field ends at `end`, and is 1 to `most` bytes long.
define internal i1 @ends(ptr %start, ptr %end, i64 %most) alwaysinline nounwind {
  %from = ptrtoint ptr %start to i64
  %to = ptrtoint ptr %end to i64
  %length = sub i64 %to, %from
  %less = sub i64 %length, 1
  %short = icmp ult i64 %less, %most
  %byte = load i8, ptr %end
  %blank = icmp ule i8 %byte, 32
  %both = and i1 %short, %blank
  ret i1 %both
}

@powers = internal constant [16 x double] [
  double 1.0e0, double 1.0e1, double 1.0e2, double 1.0e3, double 1.0e4, double 1.0e5, double 1.0e6, double 1.0e7,
  double 1.0e8, double 1.0e9, double 1.0e10, double 1.0e11, double 1.0e12, double 1.0e13, double 1.0e14, double 1.0e15
]

; Store the correctly rounded double that a field spells. Gives the field's end, or null if it is no number.
define internal ptr @real(ptr %start, ptr %cell) nounwind {
entry:
  %stop = alloca ptr
  %first = load i8, ptr %start
  %negative = icmp eq i8 %first, 45                          ; '-'
  %sign.bytes = zext i1 %negative to i64
  %unsigned = getelementptr i8, ptr %start, i64 %sign.bytes
  %whole = call { i64, ptr } @digits(ptr %unsigned, i64 0)
  %whole.number = extractvalue { i64, ptr } %whole, 0
  %point.at = extractvalue { i64, ptr } %whole, 1
  %point = load i8, ptr %point.at
  %has.point = icmp eq i8 %point, 46                         ; '.'
  %point.bytes = zext i1 %has.point to i64
  %fraction.at = getelementptr i8, ptr %point.at, i64 %point.bytes
  %all = call { i64, ptr } @digits(ptr %fraction.at, i64 %whole.number)
  %end = extractvalue { i64, ptr } %all, 1
  %less.point = getelementptr i8, ptr %unsigned, i64 %point.bytes
  %simple = call i1 @ends(ptr %less.point, ptr %end, i64 15)
  br i1 %simple, label %divide, label %check
divide:                                                      ; both numbers are exact, so the quotient rounds once
  %from = ptrtoint ptr %fraction.at to i64
  %to = ptrtoint ptr %end to i64
  %places = sub i64 %to, %from
  %power.at = getelementptr double, ptr @powers, i64 %places
  %power = load double, ptr %power.at
  %number = extractvalue { i64, ptr } %all, 0
  %scaled = sitofp i64 %number to double
  %size = fdiv double %scaled, %power
  %minus = fneg double %size
  %quotient = select i1 %negative, double %minus, double %size
  store double %quotient, ptr %cell
  ret ptr %end
check:                                                       ; C alone takes 0x1p3, nan(3) and, in some locales, 1,5
  %at = phi ptr [ %end, %entry ], [ %at.next, %other ]
  %byte = load i8, ptr %at
  switch i8 %byte, label %other [ i8 120, label %no  i8 88, label %no  i8 40, label %no  i8 44, label %no ]
other:
  %at.next = getelementptr i8, ptr %at, i64 1
  %blank = icmp ule i8 %byte, 32
  br i1 %blank, label %convert, label %check
convert:
  %value = call double @strtod(ptr %start, ptr %stop)
  store double %value, ptr %cell
  %stopped = load ptr, ptr %stop
  %used.all = icmp eq ptr %stopped, %at
  %used.some = icmp ne ptr %stopped, %start
  %valid = and i1 %used.all, %used.some
  br i1 %valid, label %yes, label %no
yes:
  ret ptr %at
no:
  ret ptr null
}

; The same for an integer, which np.savetxt and MATLAB spell as 3.0e+00.
define internal ptr @integer(ptr %start, ptr %cell) alwaysinline nounwind {
entry:
  %read = call { i64, ptr } @digits(ptr %start, i64 0)
  %number = extractvalue { i64, ptr } %read, 0
  %end = extractvalue { i64, ptr } %read, 1
  store i64 %number, ptr %cell
  %plain = call i1 @ends(ptr %start, ptr %end, i64 18)
  br i1 %plain, label %done, label %spelled
done:
  ret ptr %end
spelled:
  %spelled.end = call ptr @real(ptr %start, ptr %cell)
  %value = load double, ptr %cell
  %size = call double @llvm.fabs.f64(double %value)
  %small = fcmp olt double %size, 9007199254740992.0         ; from 2**53 on, it may have been rounded
  %bounded = select i1 %small, double %value, double 0.5
  %truncated = fptosi double %bounded to i64
  store i64 %truncated, ptr %cell
  %again = sitofp i64 %truncated to double
  %exact = fcmp oeq double %again, %bounded
  %result = select i1 %exact, ptr %spelled.end, ptr null
  ret ptr %result
}

; Fill cells[field * stride + row] from lines of `fields` numbers, of which the first `integers` are int64 and the
; rest double. The last byte is a newline. Blank lines are skipped. Gives the number of rows, or -1.
define i64 @tcomp_scan(ptr %text, i64 %bytes, ptr %cells, i64 %stride, i64 %integers, i64 %fields) nounwind {
entry:
  %end = getelementptr i8, ptr %text, i64 %bytes
  br label %look
look:
  %at = phi ptr [ %text, %entry ], [ %at.next, %space ], [ %at.next, %line.ok ], [ %after, %stored ]
  %row = phi i64 [ 0, %entry ], [ %row, %space ], [ %row.next, %line.ok ], [ %row, %stored ]
  %field = phi i64 [ 0, %entry ], [ %field, %space ], [ 0, %line.ok ], [ %field.next, %stored ]
  %byte = load i8, ptr %at
  %at.next = getelementptr i8, ptr %at, i64 1
  %full = icmp eq i64 %field, %fields
  %blank = icmp ule i8 %byte, 32
  br i1 %blank, label %gap, label %number
gap:
  switch i8 %byte, label %decline [ i8 32, label %space  i8 9, label %space  i8 10, label %line ]
space:
  br label %look
line:
  %empty = icmp eq i64 %field, 0
  %whole = or i1 %empty, %full
  br i1 %whole, label %line.ok, label %decline
line.ok:
  %gained = zext i1 %full to i64
  %row.next = add i64 %row, %gained
  %more = icmp ult ptr %at.next, %end
  br i1 %more, label %look, label %done
number:
  %column = mul i64 %field, %stride
  %place = add i64 %column, %row
  %cell = getelementptr i64, ptr %cells, i64 %place
  %is.integer = icmp ult i64 %field, %integers
  br i1 %is.integer, label %as.integer, label %not.integer
not.integer:
  br i1 %full, label %decline, label %as.real
as.integer:
  %after.integer = call ptr @integer(ptr %at, ptr %cell)
  br label %stored
as.real:
  %after.real = call ptr @real(ptr %at, ptr %cell)
  br label %stored
stored:
  %after = phi ptr [ %after.integer, %as.integer ], [ %after.real, %as.real ]
  %field.next = add i64 %field, 1
  %failed = icmp eq ptr %after, null
  br i1 %failed, label %decline, label %look
done:
  ret i64 %row.next
decline:
  ret i64 -1
}
