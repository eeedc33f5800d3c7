package engine

import (
	"cmp"
	"log/slog"
	"time"

	"silvic-net/engine/internal/wire"
)

// Options tune a group. The zero value of each field selects its default.
type Options struct {
	// Timeout is the longest that a call may go without progress. The default is 30 minutes.
	Timeout time.Duration
	// ConnectTimeout is the longest that the ring may take to form. The default is Timeout, up to 5 minutes.
	ConnectTimeout time.Duration
	// HeartbeatTimeout is how long a rank's process may be silent before it is lost. A rank that only computes is
	// never silent. The default is a minute.
	HeartbeatTimeout time.Duration
	// MaxGatherBytes bounds a result whose size the peers choose. All ranks must give the same. The default is 8 GiB.
	MaxGatherBytes int64
	// TCPOnly keeps ranks of one host from using shared memory. All ranks must give the same.
	TCPOnly bool
	// RingOnly keeps each rank to links with its two neighbours. All ranks must give the same. Neither this nor
	// TCPOnly changes any bit of a result.
	RingOnly bool
	// Uncompressed turns off the lossless packing on links between hosts. All ranks must give the same.
	Uncompressed bool
	// Unencrypted leaves what travels between hosts readable, with checksums alone. All ranks must give the same.
	Unencrypted bool
	// Streams is how many TCP connections a link between hosts may use, up to 32. All ranks must give the same. The
	// default is enough for a host to keep about 8 busy.
	Streams int
	// Logger is told of refused connections and long waits. The default discards them.
	Logger *slog.Logger
}

const (
	// maxTimeout stands in for longer timeouts, whose sums would overflow.
	maxTimeout = 50 * 365 * 24 * time.Hour
	// maxGatherBytes does the same for larger limits.
	maxGatherBytes = 1 << 60
)

func (o Options) complete() (Options, error) {
	if o.Timeout < 0 || o.ConnectTimeout < 0 || o.HeartbeatTimeout < 0 || o.MaxGatherBytes < 0 {
		return o, usage("timeouts and MaxGatherBytes cannot be negative")
	}
	if o.Streams < 0 || o.Streams > wire.MaxStreams {
		return o, usage("Streams must be between 0 and %d, not %d", wire.MaxStreams, o.Streams)
	}
	o.Timeout = min(cmp.Or(o.Timeout, 30*time.Minute), maxTimeout)
	o.ConnectTimeout = min(cmp.Or(o.ConnectTimeout, min(o.Timeout, 5*time.Minute)), maxTimeout)
	o.HeartbeatTimeout = min(cmp.Or(o.HeartbeatTimeout, time.Minute), maxTimeout)
	o.MaxGatherBytes = min(cmp.Or(o.MaxGatherBytes, 8<<30), maxGatherBytes)
	o.Logger = cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	return o, nil
}
