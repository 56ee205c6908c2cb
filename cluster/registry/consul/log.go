package consul

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/registry"
)

const (
	logPrefix    = "log/"
	chunksPrefix = "chunks/"

	// chunkBytes keeps a transaction, in base64, well under Consul's 512 KiB.
	chunkBytes = 256 << 10
	// maxChunkDeletes keeps a transaction under Consul's 64 operations. Chunks that it
	// leaves go with a later snapshot.
	maxChunkDeletes = 48
	// logTimeout is longer than requestTimeout because the log may be large.
	logTimeout = 30 * time.Second
)

// entry is the value of a key under log/. It has Data or Chunks.
type entry struct {
	Data []byte `msgpack:"data,omitempty"`
	// Chunks is the folder of the data's pieces. As it is named by their digest,
	// writing it can never change what another entry means.
	Chunks string `msgpack:"chunks,omitempty"`
}

func chunkFolder(data []byte) string {
	digest := sha256.Sum256(data)
	return fmt.Sprintf("%s%x/", chunksPrefix, digest[:16])
}

func chunkKey(folder string, n int) string { return fmt.Sprintf("%s%06d", folder, n) }

// Read gets every key in one query, so that what it sees is the log at one moment.
func (r *Registry) Read(reply func(registry.MetadataLog, error)) {
	r.background(func() {
		var log registry.MetadataLog
		err := r.attempt(r.ctx, logTimeout, func(ctx context.Context) error {
			pairs, _, err := r.list("", reading(ctx))
			if err != nil {
				return err
			}
			log, err = r.parseLog(pairs)
			if err != nil || log.Head == nil {
				return err
			}
			return r.checkReadable(ctx, pairs)
		})
		reply(log, err)
	})
}

// checkReadable keeps a folder that the token may not read from passing for a damaged log.
func (r *Registry) checkReadable(ctx context.Context, listed api.KVPairs) error {
	for _, folder := range []string{r.prefix + logPrefix, r.prefix + chunksPrefix} {
		if slices.ContainsFunc(listed, func(pair *api.KVPair) bool { return strings.HasPrefix(pair.Key, folder) }) {
			continue
		}
		if _, _, err := r.client.KV().Get(folder+absentKey, reading(ctx)); err != nil {
			return err
		}
	}
	return nil
}

// parseLog stops at a damaged entry. The log then falls short of its head, which
// the controller treats as it does any broken chain.
func (r *Registry) parseLog(pairs api.KVPairs) (log registry.MetadataLog, err error) {
	keys := make(map[string]*api.KVPair, len(pairs))
	for _, pair := range pairs {
		keys[strings.TrimPrefix(pair.Key, r.prefix)] = pair
	}
	if keys[headKey] == nil {
		return log, nil
	}
	if log.Head, err = decode[registry.Head](keys[headKey]); err != nil {
		return log, err
	}
	for _, pair := range pairs {
		if !strings.HasPrefix(pair.Key, r.prefix+logPrefix) {
			continue
		}
		e, err := decode[entry](pair)
		if errors.Is(err, registry.ErrStoredDamaged) {
			break
		} else if err != nil {
			return registry.MetadataLog{}, err
		}
		if e.Chunks != "" {
			for n := 0; keys[chunkKey(e.Chunks, n)] != nil; n++ {
				e.Data = append(e.Data, keys[chunkKey(e.Chunks, n)].Value...)
			}
			if chunkFolder(e.Data) != e.Chunks {
				break
			}
		}
		if log.Snapshot == nil {
			log.Snapshot = e.Data
		} else {
			log.Deltas = append(log.Deltas, e.Data)
		}
	}
	return log, nil
}

func (r *Registry) Append(commit registry.Commit, reply func(error)) {
	r.background(func() {
		timeout := min(requestTimeout*time.Duration(1+len(commit.Data)/chunkBytes), logTimeout)
		err := r.attempt(r.ctx, timeout, func(ctx context.Context) error { return r.append(ctx, commit) })
		r.noteDenial(err)
		reply(err)
	})
}

func (r *Registry) append(ctx context.Context, commit registry.Commit) error {
	fence, err := r.fence(ctx, commit.After)
	if err != nil {
		return err
	}
	e := entry{Data: commit.Data}
	if len(commit.Data) > chunkBytes {
		e = entry{Chunks: chunkFolder(commit.Data)}
		for n, chunk := range slices.Collect(slices.Chunk(commit.Data, chunkBytes)) {
			if err := r.transact(ctx, fence, &api.KVTxnOp{Verb: api.KVSet, Key: r.prefix + chunkKey(e.Chunks, n), Value: chunk}); err != nil {
				return err
			}
		}
	}
	var writes []*api.KVTxnOp
	if commit.Snapshot {
		if writes, err = r.trim(ctx, e.Chunks); err != nil {
			return err
		}
	}
	value, err := registry.EncodeStored(e)
	if err != nil {
		return err
	}
	head, err := registry.EncodeStored(commit.Head)
	if err != nil {
		return err
	}
	return r.transact(ctx, fence, append(writes,
		&api.KVTxnOp{Verb: api.KVSet, Key: fmt.Sprintf("%s%s%020d", r.prefix, logPrefix, commit.Head.Position.Sequence), Value: value},
		&api.KVTxnOp{Verb: api.KVSet, Key: r.prefix + headKey, Value: head})...)
}

// fence gives the checks that make a transaction fail unless this process holds
// the lock and the head is still at after.
func (r *Registry) fence(ctx context.Context, after metadata.Position) ([]*api.KVTxnOp, error) {
	session, _ := r.session()
	if session == "" {
		return nil, registry.ErrNotWritten
	}
	pair, _, err := r.client.KV().Get(r.prefix+headKey, reading(ctx))
	if err != nil {
		return nil, err
	}
	var at metadata.Position
	unmoved := &api.KVTxnOp{Verb: api.KVCheckNotExists, Key: r.prefix + headKey}
	if pair != nil {
		head, err := decode[registry.Head](pair)
		if err != nil {
			return nil, err
		}
		at, unmoved.Verb, unmoved.Index = head.Position, api.KVCheckIndex, pair.ModifyIndex
	}
	if at != after {
		return nil, registry.ErrNotWritten
	}
	return []*api.KVTxnOp{{Verb: api.KVCheckSession, Key: r.prefix + lockKey, Session: session}, unmoved}, nil
}

// trim gives the operations that delete the log, and all chunks but those in keep.
func (r *Registry) trim(ctx context.Context, keep string) ([]*api.KVTxnOp, error) {
	folders, _, err := r.client.KV().Keys(r.prefix+chunksPrefix, "/", reading(ctx))
	if err != nil {
		return nil, err
	}
	deletes := []*api.KVTxnOp{{Verb: api.KVDeleteTree, Key: r.prefix + logPrefix}}
	for _, folder := range folders {
		if folder != r.prefix+keep && strings.HasSuffix(folder, "/") && folder != r.prefix+chunksPrefix && len(deletes) <= maxChunkDeletes {
			deletes = append(deletes, &api.KVTxnOp{Verb: api.KVDeleteTree, Key: folder})
		}
	}
	return deletes, nil
}

func (r *Registry) transact(ctx context.Context, fence []*api.KVTxnOp, writes ...*api.KVTxnOp) error {
	var operations api.TxnOps
	for _, operation := range slices.Concat(fence, writes) {
		operations = append(operations, &api.TxnOp{KV: operation})
	}
	committed, response, _, err := r.client.Txn().Txn(operations, (&api.QueryOptions{}).WithContext(ctx))
	switch {
	case committed || err != nil:
		return err
	case len(response.Errors) > 0 && strings.Contains(response.Errors[0].What, "Permission denied"):
		// Consul gives a transaction that lacks a right the status of any that it rolls back.
		r.transport.readToken()
		return fmt.Errorf("%w: %w", registry.ErrNotWritten, api.StatusError{Code: http.StatusForbidden, Body: response.Errors[0].What})
	case len(response.Errors) > 0:
		return fmt.Errorf("%w: %s", registry.ErrNotWritten, response.Errors[0].What)
	default:
		return registry.ErrNotWritten
	}
}
