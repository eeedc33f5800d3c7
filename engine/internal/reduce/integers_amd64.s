#include "textflag.h"
#include "loop_amd64.h"

#define ONE(OP) OP Y1, Y0, Y0

// AVX2 has no 64-bit max or min, so these compare and blend.
#define MAX_Q VPCMPGTQ Y0, Y1, Y2; VPBLENDVB Y2, Y1, Y0, Y0
#define MIN_Q VPCMPGTQ Y1, Y0, Y2; VPBLENDVB Y2, Y1, Y0, Y0

TEXT ·sum32(SB), NOSPLIT, $0-32
	LOOP(ONE(VPADDD))

TEXT ·maxI32(SB), NOSPLIT, $0-32
	LOOP(ONE(VPMAXSD))

TEXT ·minI32(SB), NOSPLIT, $0-32
	LOOP(ONE(VPMINSD))

TEXT ·sum64(SB), NOSPLIT, $0-32
	LOOP(ONE(VPADDQ))

TEXT ·maxI64(SB), NOSPLIT, $0-32
	LOOP(MAX_Q)

TEXT ·minI64(SB), NOSPLIT, $0-32
	LOOP(MIN_Q)
