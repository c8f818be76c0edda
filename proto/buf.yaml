# buf goes by folder names, so tests/service/test_contract.py lints a copy that lies in slotwise/proto.
version: v2
lint:
  use:
    - STANDARD
    - COMMENT_ENUM
    - COMMENT_MESSAGE
    - COMMENT_RPC
    - COMMENT_SERVICE
