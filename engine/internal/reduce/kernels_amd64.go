package reduce

import "golang.org/x/sys/cpu"

func init() {
	if !cpu.X86.HasAVX2 {
		return
	}
	vectors[Float32] = [opCount]vector{Sum: sumF32, Max: maxF32, Min: minF32}
	vectors[Float64] = [opCount]vector{Sum: sumF64, Max: maxF64, Min: minF64}
	vectors[Int32] = [opCount]vector{Sum: sum32, Max: maxI32, Min: minI32}
	vectors[Int64] = [opCount]vector{Sum: sum64, Max: maxI64, Min: minI64}
}

func sumF32(dst, a, b *byte, length int)
func maxF32(dst, a, b *byte, length int)
func minF32(dst, a, b *byte, length int)
func sumF64(dst, a, b *byte, length int)
func maxF64(dst, a, b *byte, length int)
func minF64(dst, a, b *byte, length int)

func sum32(dst, a, b *byte, length int)
func maxI32(dst, a, b *byte, length int)
func minI32(dst, a, b *byte, length int)
func sum64(dst, a, b *byte, length int)
func maxI64(dst, a, b *byte, length int)
func minI64(dst, a, b *byte, length int)
