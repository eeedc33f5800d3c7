#include "textflag.h"

// Each kernel takes a positive multiple of 8 words, and returns the length of those that are marked, which is in DX.
// It moves whole vectors on the compacted side. They stay in bounds because that side never runs ahead of the other.

// COMPACT appends the nonzero words among 4, and leaves their bits in marks.
#define COMPACT(offset, marks) \
	VMOVDQU   offset(SI), Y0; \
	VPCMPEQQ  Y0, Y3, Y1; \
	VMOVMSKPD Y1, marks; \
	XORL      $15, marks; \
	IMUL3L    $32, marks, R9; \
	VMOVDQU   (R8)(R9*1), Y1; \
	VPERMD    Y0, Y1, Y0; \
	VMOVDQU   Y0, (DI)(DX*1); \
	POPCNTL   marks, R9; \
	LEAQ      (DX)(R9*8), DX

// EXPAND writes the 4 words whose bits are in marks.
#define EXPAND(offset, marks) \
	IMUL3L  $32, marks, R9; \
	VMOVDQU (R8)(R9*1), Y1; \
	VPERMD  (SI)(DX*1), Y1, Y0; \
	VPSRAD  $31, Y1, Y1; \
	VPANDN  Y0, Y1, Y0; \
	VMOVDQU Y0, offset(DI); \
	POPCNTL marks, R9; \
	LEAQ    (DX)(R9*8), DX

TEXT ·compactAVX2(SB), NOSPLIT, $0-40
	MOVQ  dst+0(FP), DI
	MOVQ  bitmap+8(FP), BX
	MOVQ  src+16(FP), SI
	MOVQ  words+24(FP), CX
	LEAQ  ·compactIndices(SB), R8
	XORQ  DX, DX
	VPXOR Y3, Y3, Y3

loop:
	COMPACT(0, AX)
	COMPACT(32, R10)
	SHLL $4, R10
	ORL  R10, AX
	MOVB AX, (BX)
	INCQ BX
	ADDQ $64, SI
	SUBQ $8, CX
	JNE  loop
	VZEROUPPER
	MOVQ DX, ret+32(FP)
	RET

TEXT ·expandAVX2(SB), NOSPLIT, $0-40
	MOVQ dst+0(FP), DI
	MOVQ bitmap+8(FP), BX
	MOVQ src+16(FP), SI
	MOVQ words+24(FP), CX
	LEAQ ·expandIndices(SB), R8
	XORQ DX, DX

loop:
	MOVBLZX (BX), AX
	MOVL    AX, R10
	ANDL    $15, AX
	SHRL    $4, R10
	EXPAND(0, AX)
	EXPAND(32, R10)
	INCQ    BX
	ADDQ    $64, DI
	SUBQ    $8, CX
	JNE     loop
	VZEROUPPER
	MOVQ    DX, ret+32(FP)
	RET
