package client

import (
	"context"
	"fmt"
	"runtime/debug"
	"slices"
)

// Interceptor observes or changes what a producer sends. Its methods may be called concurrently. An error or
// a panic in one is logged, and does not fail the send.
type Interceptor[K, V any] interface {
	// OnSend returns the record to send, before it is serialized. If it fails, the record goes on unchanged.
	OnSend(ctx context.Context, record Record[K, V]) (Record[K, V], error)
	// OnAcknowledge is called once for each OnSend, with success or failure, before the application gets the
	// result. It must not block.
	OnAcknowledge(result Result, err error)
	// Close is called when the producer closes, after the last OnAcknowledge.
	Close() error
}

func (p *Producer[K, V]) intercept(ctx context.Context, interceptor Interceptor[K, V], record Record[K, V]) Record[K, V] {
	record.Headers = slices.Clip(record.Headers) // an append must not write into the application's array
	p.callSafely(interceptor, "OnSend", func() error {
		changed, err := interceptor.OnSend(ctx, record)
		if err == nil {
			record = changed
		}
		return err
	})
	return record
}

func (p *Producer[K, V]) acknowledge(result Result, err error) {
	for _, interceptor := range p.interceptors {
		p.callSafely(interceptor, "OnAcknowledge", func() error {
			interceptor.OnAcknowledge(result, err)
			return nil
		})
	}
}

func (p *Producer[K, V]) callSafely(interceptor Interceptor[K, V], method string, call func() error) {
	defer func() {
		if reason := recover(); reason != nil {
			p.client.log.Error("an interceptor panicked",
				"interceptor", fmt.Sprintf("%T", interceptor), "method", method, "panic", reason, "stack", string(debug.Stack()))
		}
	}()
	if err := call(); err != nil {
		p.client.log.Warn("an interceptor failed", "interceptor", fmt.Sprintf("%T", interceptor), "method", method, "error", err)
	}
}
