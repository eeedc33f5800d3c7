package bridge

import (
	"context"
	"log/slog"
)

type record struct {
	Level   slog.Level
	Message string
}

// records wait here for a Python thread, since Go's own must never take the GIL. Any excess is dropped.
var records = make(chan record, 256)

type logHandler struct{}

func (logHandler) Enabled(context.Context, slog.Level) bool { return true }
func (h logHandler) WithAttrs([]slog.Attr) slog.Handler     { return h }
func (h logHandler) WithGroup(string) slog.Handler          { return h }

func (logHandler) Handle(_ context.Context, r slog.Record) error {
	select {
	case records <- record{r.Level, r.Message}:
	default:
	}
	return nil
}

func logsPending() bool { return len(records) > 0 }

// TakeLogs returns, as JSON, what has been logged since it was last called.
func TakeLogs() string {
	taken := []record{}
	for {
		select {
		case r := <-records:
			taken = append(taken, r)
		default:
			return encode(taken)
		}
	}
}
