TCOMP ?= tcomp
TARGET ?= native
CFLAGS ?= -O2 -Wall -Wextra
OPENMP ?= -fopenmp

sweep: main.c kernels/sweep.o
	$(CC) $(CFLAGS) $(OPENMP) -Ikernels main.c kernels/sweep.o -o $@ -lm

# The shapes only guide the compiler; main.c uses others. The plan keeps one copy of T and memoizes T times C.
kernels/sweep.o: sweep.tc plan.json
	$(TCOMP) compile sweep.tc T=1000x1000x1000:csf A=1000x16 B=1000x16 C=1000x16 \
		--plan plan.json --target $(TARGET) --emit object -o kernels

.PHONY: clean
clean:
	rm -rf sweep kernels
