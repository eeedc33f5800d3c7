//go:build !amd64

package pack

func compact(dst, bitmap, src []byte) int       { return compactScalar(dst, bitmap, src) }
func expand(dst, bitmap, src []byte)            { expandScalar(dst, bitmap, src) }
func narrow(enc encoding, dst, src []byte) bool { return narrowScalar(enc, dst, src) }
func widen(enc encoding, dst, src []byte) bool  { return widenScalar(enc, dst, src) }
