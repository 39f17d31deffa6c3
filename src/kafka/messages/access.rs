//! DescribeAcls, CreateAcls, DeleteAcls, DescribeClientQuotas, AlterClientQuotas, DescribeUserScramCredentials, AlterUserScramCredentials.

use crate::kafka::wire::messages;

messages! {
    struct DescribeAclsRequest { unwritten: i8, }

    struct DescribeAclsResponse { unwritten: i8, }

    struct CreateAclsRequest { unwritten: i8, }

    struct CreateAclsResponse { unwritten: i8, }

    struct DeleteAclsRequest { unwritten: i8, }

    struct DeleteAclsResponse { unwritten: i8, }

    struct DescribeClientQuotasRequest { unwritten: i8, }

    struct DescribeClientQuotasResponse { unwritten: i8, }

    struct AlterClientQuotasRequest { unwritten: i8, }

    struct AlterClientQuotasResponse { unwritten: i8, }

    struct DescribeUserScramCredentialsRequest { unwritten: i8, }

    struct DescribeUserScramCredentialsResponse { unwritten: i8, }

    struct AlterUserScramCredentialsRequest { unwritten: i8, }

    struct AlterUserScramCredentialsResponse { unwritten: i8, }
}
