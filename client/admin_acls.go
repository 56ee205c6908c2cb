package client

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/client/internal/cluster"
	"github.com/troupe-mq/troupe/messages/rights"
)

// ResourceType is a kind of thing that ACLs guard, under Kafka's name for it.
type ResourceType string

// The types of resource.
const (
	OnTopic           ResourceType = "TOPIC"
	OnGroup           ResourceType = "GROUP"
	OnTransactionalID ResourceType = "TRANSACTIONAL_ID"
	OnCluster         ResourceType = "CLUSTER"
)

// Operation is what an ACL allows or denies, under Kafka's name for it.
type Operation string

// The operations. Being allowed OpRead, OpWrite, OpDelete or OpAlter allows
// OpDescribe too, and OpAlterConfigs allows OpDescribeConfigs.
const (
	OpAll             Operation = "ALL"
	OpRead            Operation = "READ"
	OpWrite           Operation = "WRITE"
	OpCreate          Operation = "CREATE"
	OpDelete          Operation = "DELETE"
	OpAlter           Operation = "ALTER"
	OpDescribe        Operation = "DESCRIBE"
	OpDescribeConfigs Operation = "DESCRIBE_CONFIGS"
	OpAlterConfigs    Operation = "ALTER_CONFIGS"
	OpClusterAction   Operation = "CLUSTER_ACTION"
	OpIdempotentWrite Operation = "IDEMPOTENT_WRITE"
)

// twoPhaseCommit is an operation of Kafka's for which kmsg has no name.
const (
	twoPhaseCommit       kmsg.ACLOperation = 15
	twoPhaseCommitByName Operation         = "TWO_PHASE_COMMIT"
)

// ACL allows or denies a principal one operation on some resources. An ACL that denies overrides all that
// allow.
type ACL struct {
	// Principal has the form "User:billing". "User:*" matches every user.
	Principal string
	Operation Operation
	Resource  ResourceType
	// Name is a resource's name, or "*" for all. It may be left out for the cluster.
	Name string
	// Prefixed makes the ACL cover every name that begins with Name.
	Prefixed bool
	// Host is the client's IP address, or a network such as "10.0.0.0/8". The default
	// is "*", any.
	Host string
	Deny bool
}

// encodeACLs checks the ACLs, and fills in their defaults.
func encodeACLs(acls []ACL) (encoded []rights.ACL, err error) {
	for _, acl := range acls {
		e := rights.ACL{
			Pattern: kmsg.ACLResourcePatternTypeLiteral, Name: acl.Name, Principal: acl.Principal,
			Host: cmp.Or(acl.Host, rights.Wildcard), Permission: kmsg.ACLPermissionTypeAllow,
		}
		// In a deletion, ANY would match far more than the one ACL.
		e.Resource, err = kmsg.ParseACLResourceType(string(acl.Resource))
		if err != nil || e.Resource == kmsg.ACLResourceTypeAny {
			return nil, fmt.Errorf("%q is not a type of resource", acl.Resource)
		}
		e.Operation, err = kmsg.ParseACLOperation(string(acl.Operation))
		if acl.Operation == twoPhaseCommitByName {
			e.Operation = twoPhaseCommit
		} else if err != nil || e.Operation == kmsg.ACLOperationAny {
			return nil, fmt.Errorf("%q is not an operation", acl.Operation)
		}
		if e.Resource == kmsg.ACLResourceTypeCluster {
			e.Name = cmp.Or(e.Name, rights.ClusterResource)
		}
		if acl.Prefixed {
			e.Pattern = kmsg.ACLResourcePatternTypePrefixed
		}
		if acl.Deny {
			e.Permission = kmsg.ACLPermissionTypeDeny
		}
		encoded = append(encoded, e)
	}
	return encoded, nil
}

func decodeACL(e rights.ACL) ACL {
	acl := ACL{
		Principal: e.Principal, Operation: Operation(e.Operation.String()), Resource: ResourceType(e.Resource.String()), Name: e.Name,
		Prefixed: e.Pattern == kmsg.ACLResourcePatternTypePrefixed, Host: e.Host, Deny: e.Permission == kmsg.ACLPermissionTypeDeny,
	}
	if e.Operation == twoPhaseCommit {
		acl.Operation = twoPhaseCommitByName
	}
	return acl
}

// ACLs lists every ACL, by principal and then by resource. It fails with
// kerr.SecurityDisabled on a cluster where ACLs are not in force.
func (a *Admin) ACLs(ctx context.Context) ([]ACL, error) {
	request := &kmsg.DescribeACLsRequest{
		ResourceType: kmsg.ACLResourceTypeAny, ResourcePatternType: kmsg.ACLResourcePatternTypeAny,
		Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
	}
	var found []rights.ACL
	err := askAny(ctx, a, "listing the ACLs", request, nil, func(response *kmsg.DescribeACLsResponse) error {
		found = nil
		for _, r := range response.Resources {
			for _, e := range r.ACLs {
				found = append(found, rights.ACL{
					Resource: r.ResourceType, Pattern: r.ResourcePatternType, Name: r.ResourceName,
					Principal: e.Principal, Host: e.Host, Operation: e.Operation, Permission: e.PermissionType,
				})
			}
		}
		return cluster.Err(response.ErrorCode, response.ErrorMessage)
	})
	slices.SortFunc(found, func(a, b rights.ACL) int { return cmp.Or(cmp.Compare(a.Principal, b.Principal), a.Compare(b)) })
	var acls []ACL
	for _, e := range found {
		acls = append(acls, decodeACL(e))
	}
	return acls, err
}

// aclsPerRequest keeps a request within what a broker takes at once.
const aclsPerRequest = 250

// CreateACLs adds ACLs. One that exists already is no error. After an error, some may
// have been added.
func (a *Admin) CreateACLs(ctx context.Context, acls ...ACL) error {
	return alterACLs("creating ACLs", acls, func(what string, some []rights.ACL) error {
		request := kmsg.NewPtrCreateACLsRequest()
		for _, e := range some {
			request.Creations = append(request.Creations, kmsg.CreateACLsRequestCreation{
				ResourceType: e.Resource, ResourcePatternType: e.Pattern, ResourceName: e.Name,
				Principal: e.Principal, Host: e.Host, Operation: e.Operation, PermissionType: e.Permission,
			})
		}
		return askAny(ctx, a, what, request, nil, func(response *kmsg.CreateACLsResponse) (err error) {
			for _, r := range response.Results {
				err = cmp.Or(err, cluster.Err(r.ErrorCode, r.ErrorMessage))
			}
			return err
		})
	})
}

// DeleteACLs deletes exactly those ACLs: "*" matches only itself here. One that does
// not exist is no error. After an error, some may have been deleted.
func (a *Admin) DeleteACLs(ctx context.Context, acls ...ACL) error {
	return alterACLs("deleting ACLs", acls, func(what string, some []rights.ACL) error {
		request := kmsg.NewPtrDeleteACLsRequest()
		for _, e := range some {
			request.Filters = append(request.Filters, kmsg.DeleteACLsRequestFilter{
				ResourceType: e.Resource, ResourcePatternType: e.Pattern, ResourceName: &e.Name,
				Principal: &e.Principal, Host: &e.Host, Operation: e.Operation, PermissionType: e.Permission,
			})
		}
		return askAny(ctx, a, what, request, nil, func(response *kmsg.DeleteACLsResponse) (err error) {
			for _, r := range response.Results {
				err = cmp.Or(err, cluster.Err(r.ErrorCode, r.ErrorMessage))
				for _, match := range r.MatchingACLs {
					err = cmp.Or(err, cluster.Err(match.ErrorCode, match.ErrorMessage))
				}
			}
			return err
		})
	})
}

func alterACLs(what string, acls []ACL, send func(what string, some []rights.ACL) error) error {
	encoded, err := encodeACLs(acls)
	if err != nil {
		return fmt.Errorf("%s: %w", what, err)
	}
	for some := range slices.Chunk(encoded, aclsPerRequest) {
		if err := send(what, some); err != nil {
			return err
		}
	}
	return nil
}
