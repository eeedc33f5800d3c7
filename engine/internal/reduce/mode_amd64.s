#include "textflag.h"

TEXT ·readMode(SB), NOSPLIT, $0-8
	MOVQ    $0, ret+0(FP)
	LEAQ    ret+0(FP), AX
	STMXCSR (AX)
	RET

TEXT ·writeMode(SB), NOSPLIT, $0-8
	LEAQ    mode+0(FP), AX
	LDMXCSR (AX)
	RET
