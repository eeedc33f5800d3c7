package seal

import (
	"crypto/aes"
	"crypto/cipher"
	"encoding/binary"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAKeyIsReplacedLongBeforeTheLimitOfGCM(t *testing.T) {
	require.Less(t, TextsPerKey*(128<<10)/aes.BlockSize, uint64(1)<<34) // RFC 8446 allows 2^34.5 blocks
	secret := Secret("a secret")
	block, _ := aes.NewCipher(secret.Derive("0")[:16])
	first, _ := cipher.NewGCM(block)
	sealer, opener := secret.Cipher(), secret.Cipher()
	for _, number := range []uint64{0, TextsPerKey - 1, TextsPerKey, 5 * TextsPerKey} {
		sealed, plain := sealer.Seal(nil, []byte("text"), number, nil), make([]byte, 4)
		_, err := first.Open(nil, append(binary.LittleEndian.AppendUint64(nil, number), 0, 0, 0, 0), sealed, nil)
		require.Equal(t, number < TextsPerKey, err == nil)
		require.False(t, opener.Open(plain, sealed, number+1, nil))
		require.True(t, opener.Open(plain, sealed, number, nil))
		require.Equal(t, "text", string(plain))
	}
}
