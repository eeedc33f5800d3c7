// Package seal protects what leaves a host. It has no cryptography of its own: TLS 1.3 agrees on a secret, HKDF derives
// keys from that, and AES-GCM seals.
package seal

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/binary"
	"hash/crc32"
	"strconv"
)

// Overhead is how much longer a sealed text is than its plain one.
const Overhead = 16

// TextsPerKey is how many texts one key seals. At 128 KiB each, that is a tenth of what TLS allows AES-GCM.
const TextsPerKey uint64 = 1 << 18

// Secret is what two ranks share. A nil one stands for encrypt=False.
type Secret []byte

// Derive returns another secret for each label.
func (s Secret) Derive(label string) Secret {
	if s == nil {
		return nil
	}
	derived, _ := hkdf.Expand(sha256.New, s, label, sha256.Size) // only too great a length fails
	return derived
}

// Cipher seals, or opens, the numbered texts that go one way. Without a secret it only checksums them.
type Cipher struct {
	secret Secret
	aead   cipher.AEAD
	epoch  uint64 // of its key
	nonce  [12]byte
}

// Cipher returns one that nothing else may seal with: a number that is used twice gives the secret away.
func (s Secret) Cipher() *Cipher { return &Cipher{secret: s} }

func (c *Cipher) prepare(number uint64) {
	if epoch := number / TextsPerKey; c.aead == nil || epoch != c.epoch {
		block, _ := aes.NewCipher(c.secret.Derive(strconv.FormatUint(epoch, 10))[:16]) // only another length fails
		c.aead, _ = cipher.NewGCM(block)
		c.epoch = epoch
	}
	binary.LittleEndian.PutUint64(c.nonce[:], number)
}

func checksum(text []byte, number uint64) (tag [Overhead]byte) {
	binary.LittleEndian.PutUint64(tag[:], number)
	binary.LittleEndian.PutUint32(tag[8:], crc32.ChecksumIEEE(text))
	return tag
}

// Seal appends a sealed text to dst. The seal also covers the context, which travels separately.
func (c *Cipher) Seal(dst, plain []byte, number uint64, context []byte) []byte {
	if c.secret == nil {
		dst = append(dst, plain...)
		tag := checksum(dst[len(dst)-len(plain):], number)
		return append(dst, tag[:]...)
	}
	c.prepare(number)
	return c.aead.Seal(dst, c.nonce[:], plain, context)
}

// Open fills the start of dst with a plain text, and reports whether that is the one that was sealed. If not, dst has
// none of it.
func (c *Cipher) Open(dst, sealed []byte, number uint64, context []byte) bool {
	length := len(sealed) - Overhead
	if length < 0 {
		return false
	}
	if c.secret == nil {
		return [Overhead]byte(sealed[length:]) == checksum(sealed[:length], number) && copy(dst, sealed[:length]) == length
	}
	c.prepare(number)
	_, err := c.aead.Open(dst[:0], c.nonce[:], sealed, context)
	return err == nil
}
